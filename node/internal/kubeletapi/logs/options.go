package logs

import (
	"cmp"
	"math"
	"net/http"
	"net/url"
	"time"

	"github.com/virtual-kubelet/virtual-kubelet/node/api"
)

const unlimited = math.MaxInt64

type options struct {
	follow, previous, timestamps bool
	// tail and limitBytes are unlimited unless given.
	tail, limitBytes int64
	since            time.Time
}

// optionsOf adds what virtual-kubelet does not read from the query: the stream, and whether --tail=0 was given.
func optionsOf(asked api.ContainerLogOpts, query url.Values, now time.Time) (options, error) {
	if stream := query.Get("stream"); stream != "" && stream != "All" {
		return options{}, refuse(http.StatusBadRequest, "stream is %q: give All, since CloudWatch Logs does not keep stdout and stderr apart", stream)
	}
	opts := options{
		follow: asked.Follow, previous: asked.Previous, timestamps: asked.Timestamps,
		tail: unlimited, limitBytes: cmp.Or(int64(asked.LimitBytes), unlimited), since: asked.SinceTime,
	}
	if query.Get("tailLines") != "" {
		opts.tail = int64(asked.Tail)
	}
	if seconds := int64(asked.SinceSeconds); seconds > 0 && seconds < now.Unix() {
		opts.since = now.Add(-time.Duration(seconds) * time.Second)
	}
	return opts, nil
}
