package localaws

import "time"

// LiftRateLimits switches the rate limits off, so that a benchmark can set itself up quickly.
func (c *Cloud) LiftRateLimits() (restore func()) {
	c.unlimited.Store(true)
	return func() { c.unlimited.Store(false) }
}

// AddLatency adds a delay to every call, beyond Config.Latency.
func (c *Cloud) AddLatency(d time.Duration) (restore func()) {
	c.addedLatency.Add(int64(d))
	return func() { c.addedLatency.Add(-int64(d)) }
}

func (c *Cloud) latency() time.Duration {
	return c.config.Latency + time.Duration(c.addedLatency.Load())
}
