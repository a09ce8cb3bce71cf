package explain

import (
	"context"
	"fmt"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// bounds are the last resort against a manifest that is within the limits of its form and is still
// too much work, such as thousands of workloads that share one huge ConfigMap.
type bounds struct {
	time   time.Duration
	memory uint64
}

// These bounds leave room to notice an overrun and to exit within 10 s and 1 GiB.
var explainBounds = bounds{time: 8 * time.Second, memory: 768 << 20}

// run gives up on work that passes a bound. The parsers cannot be interrupted, so the process must then exit.
func (b bounds) run(work func() error) error {
	// Garbage must not count, so the collector works harder well before the bound.
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(int64(b.memory / 6 * 5)))
	done, deadline, poll := inBackground(work), time.After(b.time), time.Tick(5*time.Millisecond)
	memory := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	for {
		select {
		case err := <-done:
			return err
		case <-deadline:
			return fmt.Errorf("the manifest takes more than %s to explain; split it", b.time)
		case <-poll:
			if metrics.Read(memory); memory[0].Value.Uint64()-memory[1].Value.Uint64() > b.memory {
				return fmt.Errorf("the manifest takes more than %d MiB of memory to explain; split it", b.memory>>20)
			}
		}
	}
}

// untilCancelled returns as soon as ctx ends, even if work is blocked on a terminal or a pipe.
func untilCancelled(ctx context.Context, work func() error) error {
	select {
	case err := <-inBackground(work):
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func inBackground(work func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	return done
}
