package streams

import (
	"context"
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
	*client
	stdin io.Reader
	timer *time.Timer
}

// watchForOrphan returns the stdin to read from.
func watchForOrphan(c *client, stdin io.Reader) io.Reader {
	if c.orphan == 0 {
		return stdin
	}
	timer := time.AfterFunc(c.orphan, func() {
		c.cancel(fmt.Errorf("the API server has given no sign of the client for %s, so the command was stopped: "+
			"keep its stdin open, set KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false, or raise the node's --exec-orphan-timeout", c.orphan))
	})
	context.AfterFunc(c.ctx, func() { timer.Stop() })
	return orphanWatch{c, stdin, timer}
}

func (o orphanWatch) Read(p []byte) (int, error) {
	o.timer.Stop()
	n, err := o.stdin.Read(p)
	if o.timer.Reset(o.orphan); o.ctx.Err() != nil {
		o.timer.Stop()
	}
	return n, err
}
