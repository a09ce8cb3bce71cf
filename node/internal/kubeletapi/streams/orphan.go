package streams

import (
	"fmt"
	"io"
	"net/http"
	"time"
)

// maybeTranslated reports whether a SPDY call may be a WebSocket client's, turned into SPDY by the API server.
// The API server sets X-Forwarded-For only on the calls that it passes on unchanged.
func maybeTranslated(req *http.Request) bool { return req.Header.Get("X-Forwarded-For") == "" }

// orphanWatch ends a translated command whose client has long given no sign of life. If that
// client stalls and then dies, the API server keeps the call and drops its output, so the call
// is never idle. It does end stdin, so the client is alive as long as a read of stdin blocks.
type orphanWatch struct {
	stdin   io.Reader
	timer   *time.Timer
	timeout time.Duration
}

// watchForOrphan returns the stdin to read from.
func watchForOrphan(c *client, stdin io.Reader) io.Reader {
	if c.orphan == 0 {
		return stdin
	}
	timer := time.NewTimer(c.orphan)
	go func() {
		select {
		case <-timer.C:
			c.cancel(fmt.Errorf("the API server has given no sign of the client for %s, so its command or attach was ended: "+
				"keep its stdin open, set KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false, or raise the node's --exec-orphan-timeout", c.orphan))
		case <-c.ctx.Done():
		}
	}()
	return orphanWatch{stdin, timer, c.orphan}
}

func (o orphanWatch) Read(p []byte) (int, error) {
	o.timer.Stop()
	defer o.timer.Reset(o.timeout)
	return o.stdin.Read(p)
}
