package logs

import (
	"context"
	"errors"
	"math"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

const (
	// clockSlack allows for a task's clock being ahead of the node's.
	clockSlack = time.Second
	// fewEvents is the size of a short page.
	fewEvents = 100
)

// reader serves one request from CloudWatch Logs. It holds one page at a time.
type reader struct {
	source
	pod      *corev1.Pod
	instance instance
	opts     options
	out      *output

	// ended is when the instance ended, and never later than when this reader learnt of it.
	ended time.Time
	// lag is the longest that a line of the latest page took to reach CloudWatch Logs.
	lag      time.Duration
	lastLine time.Time
	// lines is how many more the client wants.
	lines int64
	// given counts the lines that the task has already given.
	given map[string]int
}

func newReader(h *Handler, pod *corev1.Pod, chosen instance, opts options, out *output) *reader {
	r := &reader{pod: pod, instance: chosen, opts: opts, out: out, lastLine: time.Now(), lines: unlimited}
	r.source = source{Handler: h, names: streamNames(pod, chosen.id, h.cfg.Cluster)}
	r.refresh()
	r.from, r.until = later(r.instance.from, opts.since), r.instance.until
	switch {
	case opts.follow:
		r.lane = laneCatchingUp
	case r.ended.IsZero():
		// Without an end, a busy stream would be followed for ever.
		r.until, r.lines = time.Now().Add(clockSlack), opts.tail
	}
	return r
}

// resume has the reader go on from where the task's log left off.
func (r *reader) resume(mark *bookmark) {
	// Lines from before the reader's start do not come again, and would hide later ones with the same text.
	if mark.at.UnixMilli() >= r.from.UnixMilli() {
		r.from, r.given = mark.at, mark.passed()
	}
	r.opts.tail, r.lines = unlimited, unlimited
	r.out.endLine()
	if !r.opts.follow && r.ended.IsZero() {
		// The lines that the task had are waited for, as an ended instance's are.
		r.ended = time.Now()
	}
}

// refresh looks at the pod again.
func (r *reader) refresh() {
	now := time.Now()
	var status *corev1.ContainerStatus
	if pod := r.cfg.Pod(r.pod.Namespace, r.pod.Name); pod != nil && pod.UID == r.pod.UID {
		status = statusOf(pod, r.instance.id.Container)
	}
	r.instance = r.instance.updated(status, now).withReport(r.cfg.Report(r.pod.UID))
	if r.ended.IsZero() && !r.instance.finished.IsZero() {
		if r.ended = r.instance.finished; r.ended.After(now) {
			r.ended = now
		}
	}
}

// settled is when an ended instance's last lines are taken to have arrived. Nothing in a stream marks its end.
func (r *reader) settled() time.Time {
	return r.ended.Add(min(max(r.timings.minSettle, 2*r.lag), r.timings.maxSettle))
}

func (r *reader) noteLag(p page) {
	if len(p.events) > 0 {
		r.lag = 0
	}
	for _, event := range p.events {
		r.lag = max(r.lag, time.Duration(aws.ToInt64(event.IngestionTime)-aws.ToInt64(event.Timestamp))*time.Millisecond)
	}
}

// awaitLastLines waits until an ended instance has settled, judging the lag by its newest lines.
func (r *reader) awaitLastLines(ctx context.Context) error {
	for time.Since(r.ended) < r.timings.maxSettle {
		p, err := r.before(ctx, "", fewEvents)
		if err != nil && !errors.Is(err, infra.ErrNoLogStream) {
			return err
		}
		if r.noteLag(p); !p.asked.Before(r.settled()) {
			break
		}
		if err := pause.For(ctx, min(r.timings.maxPoll, time.Until(r.settled()))); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) read(ctx context.Context) error {
	// A one-off read of an instance that has only just ended waits for its last lines too.
	toTheEnd := r.opts.follow || !r.ended.IsZero()
	if r.opts.tail == 0 && (!r.opts.follow || !r.ended.IsZero()) || !r.until.IsZero() && !r.from.Before(r.until) {
		return r.out.finish()
	}
	token, err := r.seek(ctx)
	if err != nil {
		return err
	}
	backoff := wait.Backoff{Duration: r.timings.minPoll, Factor: 1.5, Cap: r.timings.maxPoll, Steps: math.MaxInt}
	for poll := backoff; ; {
		p, err := r.after(ctx, token)
		r.refresh()
		r.noteLag(p)
		complete := !r.ended.IsZero() && !p.asked.Before(r.settled())
		if errors.Is(err, infra.ErrNoLogStream) {
			if complete || r.ended.IsZero() && time.Since(r.instance.started) > r.timings.streamGrace {
				return refuse(http.StatusBadRequest, "container %q in pod %q has no stream %q in the log group %q: it never started, or was launched with another --log-group or none, or the stream was deleted",
					r.instance.id.Container, r.pod.Name, r.names[0], r.cfg.Group)
			}
			p.forward, p.end = token, true
		} else if err != nil {
			return err
		}
		if err := r.send(p); err != nil {
			return err
		}
		if token = p.forward; len(p.events) > 0 {
			poll = backoff
		}
		switch {
		case p.end && (complete || !toTheEnd):
			return r.out.finish()
		case time.Since(r.lastLine) > r.timings.idle:
			return refuse(http.StatusRequestTimeout, "no line for %s", r.timings.idle)
		case p.end || r.opts.follow && !complete && r.nearlyLive(p):
			if err := r.pause(ctx, poll.Step()); err != nil {
				return err
			}
		}
	}
}

// nearlyLive reports that a page is short and recent, so that another request at once would probably find nothing.
func (r *reader) nearlyLive(p page) bool {
	n := len(p.events)
	return n > 0 && n < fewEvents && p.asked.Sub(time.UnixMilli(aws.ToInt64(p.events[n-1].IngestionTime))) < r.timings.maxPoll
}

// seek goes back as far as --tail asks, counting lines and keeping none. It sends
// the page where it stops, and returns the token for the rest: empty for the stream's start.
func (r *reader) seek(ctx context.Context) (string, error) {
	if r.opts.tail == unlimited {
		return "", nil
	}
	if !r.ended.IsZero() {
		if err := r.awaitLastLines(ctx); err != nil {
			return "", err
		}
		r.lines = r.opts.tail
	}
	for token, wanted := "", r.opts.tail; ; {
		p, err := r.before(ctx, token, max(wanted, 1))
		switch found := int64(len(p.events)); {
		case errors.Is(err, infra.ErrNoLogStream):
			return "", nil
		case err != nil:
			return "", err
		case found > 0 && found >= wanted:
			p.events = p.events[found-wanted:]
			return p.forward, r.send(p)
		case p.end:
			return "", nil
		default:
			token, wanted = p.backward, wanted-found
		}
	}
}

func (r *reader) send(p page) error {
	for _, event := range p.events {
		at := time.UnixMilli(aws.ToInt64(event.Timestamp))
		if until := r.instance.until; !until.IsZero() && at.UnixMilli() >= until.UnixMilli() {
			return r.out.finish()
		}
		message := aws.ToString(event.Message)
		if r.given[message] > 0 {
			r.given[message]--
			continue
		}
		if err := r.out.event(at, message); err != nil {
			return err
		}
		if r.lines--; r.lines == 0 {
			return r.out.finish()
		}
	}
	if len(p.events) > 0 {
		r.lastLine = time.Now()
	} else if !r.opts.follow {
		// The HTTP status is not sent yet, so that a failure can still be an error.
		return nil
	}
	return r.out.flush()
}

// pause waits before the next poll, but not past the instance's end or its settling.
func (r *reader) pause(ctx context.Context, poll time.Duration) error {
	if r.opts.follow {
		r.lane = laneFollowing
	}
	if !r.ended.IsZero() {
		return pause.For(ctx, min(poll, time.Until(r.settled())))
	}
	for wake := time.Now().Add(poll); r.ended.IsZero() && time.Now().Before(wake); r.refresh() {
		if err := pause.For(ctx, min(r.timings.statusPoll, time.Until(wake))); err != nil {
			return err
		}
	}
	return nil
}
