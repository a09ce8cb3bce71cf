// Package logs serves the kubelet's containerLogs route: from the pod's task where that keeps the log, and else from CloudWatch Logs.
package logs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/kubeletapi/httperror"
)

// These bound memory, since each reader holds a page of up to 1 MB. They are
// separate so that followers, who stay for hours, cannot shut out a plain read.
const (
	maxFollowers = 256
	maxOneOffs   = 64
)

// Config describes where logs are and how to find a pod's.
type Config struct {
	Logs *infra.Logs
	// Group is empty on a node that keeps no logs outside its tasks.
	Group string
	// Cluster is the ECS cluster's name or ARN, which is in the old provider's stream names.
	Cluster string
	// Rate is the most GetLogEvents requests a second.
	Rate float64
	// Pod returns the newest version of a pod, or nil.
	Pod func(namespace, name string) *corev1.Pod
	// Report returns the latest report of a wrapped pod's agent.
	Report func(types.UID) intent.Report
	// Dial opens a channel.KindLog stream to the task of a run.
	Dial func(context.Context, types.UID, task.ContainerID) (net.Conn, error)
	Log  *slog.Logger
}

type timings struct {
	// A follower polls every minPoll while lines come, and slows to maxPoll when none do.
	minPoll, maxPoll time.Duration
	// statusPoll is how often a waiting reader looks at the pod, which costs no request.
	statusPoll time.Duration
	// After a container's end, its last lines get from minSettle to maxSettle to arrive.
	// The log driver alone may hold a line for 5 s.
	minSettle, maxSettle time.Duration
	// streamGrace is how long after a container's start its stream may be missing.
	streamGrace time.Duration
	// outage is how long CloudWatch Logs may fail. Throttling does not count.
	outage time.Duration
	// stall is how long a client may take no bytes, and idle how long a follower may get none.
	stall, idle time.Duration
}

var defaultTimings = timings{
	minPoll: 500 * time.Millisecond, maxPoll: 5 * time.Second, statusPoll: 250 * time.Millisecond,
	minSettle: 10 * time.Second, maxSettle: 30 * time.Second, streamGrace: time.Minute,
	outage: 2 * time.Minute, stall: 5 * time.Minute, idle: 4 * time.Hour,
}

// Handler answers GET /containerLogs/NAMESPACE/POD/CONTAINER.
type Handler struct {
	cfg     Config
	timings timings
	pacer   *pacer
	feeds   *feeds

	followers, oneOffs chan struct{}
}

// New makes a handler with its own rate limit.
func New(cfg Config) *Handler {
	return &Handler{
		cfg: cfg, timings: defaultTimings, pacer: newPacer(cfg.Rate), feeds: &feeds{dial: cfg.Dial, open: map[feedKey]*feed{}},
		followers: make(chan struct{}, maxFollowers), oneOffs: make(chan struct{}, maxOneOffs),
	}
}

// refusal is an error with its HTTP status.
type refusal struct {
	status int
	text   string
}

func (r *refusal) Error() string { return r.text }

func refuse(status int, format string, args ...any) error {
	return &refusal{status, fmt.Sprintf(format, args...)}
}

// ServeHTTP takes the namespace, pod and container from the path values.
func (h *Handler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	out := &output{w: w, stall: h.timings.stall}
	// The server writes the end of the response after this returns.
	defer out.allowWrite()
	err := h.serve(req, out)
	if err == nil || errors.Is(err, errEnough) {
		return
	}
	status := http.StatusInternalServerError
	if req.Context().Err() != nil {
		status, err = http.StatusServiceUnavailable, errors.New("the node is stopping or no longer leads: try again")
	} else if refused, ok := errors.AsType[*refusal](err); ok {
		status = refused.status
	} else if !out.broken {
		h.cfg.Log.Warn("cannot read a container's log", "path", req.URL.Path, "error", err)
	}
	if !out.begun {
		httperror.Write(w, req, status, err.Error())
		return
	}
	// The API server passes a broken stream on as a finished one, so the text must say it too.
	out.notice("fargate-kubelet: the log is cut short: " + err.Error())
	panic(http.ErrAbortHandler)
}

func (h *Handler) serve(req *http.Request, out *output) error {
	opts, err := parseOptions(req.URL.Query(), time.Now())
	if err != nil {
		return refuse(http.StatusBadRequest, "%v", err)
	}
	slots, doing := h.oneOffs, "reading"
	if opts.follow {
		slots, doing = h.followers, "following"
	}
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	default:
		return refuse(http.StatusTooManyRequests, "this node is already %s its limit of %d logs at once: try again later", doing, cap(slots))
	}
	pod, chosen, err := h.find(req.Context(), req.PathValue("namespace"), req.PathValue("pod"), req.PathValue("container"), opts.previous)
	if err != nil {
		return err
	}
	out.timestamps, out.room = opts.timestamps, opts.limitBytes
	mark, err := h.readFromTask(req.Context(), feedKey{pod.UID, chosen.id}, opts, out)
	switch {
	case !errors.Is(err, errNotInTask) || req.Context().Err() != nil:
		return err
	case h.cfg.Group == "":
		return refuse(http.StatusBadRequest, "this node keeps no logs outside its tasks: start it with --log-group and --execution-role-arn, then replace the pod (%v)", err)
	}
	h.cfg.Log.Debug("reading a container's log from CloudWatch Logs", "path", req.URL.Path, "cause", err)
	r := newReader(h, pod, chosen, opts, out)
	if mark != nil {
		r.resume(mark)
	}
	return r.read(req.Context())
}

// readFromTask also returns how far it got, or nil if it did not begin.
func (h *Handler) readFromTask(ctx context.Context, key feedKey, opts options, out *output) (*bookmark, error) {
	feed, leave := h.feeds.join(key)
	defer leave()
	r := &taskReader{feed: feed, opts: opts, out: out, idle: h.timings.idle, archived: h.cfg.Group != ""}
	err := r.read(ctx)
	return r.mark, err
}

// find looks twice, because a client can see a new status before the node's own write of it has returned.
func (h *Handler) find(ctx context.Context, namespace, name, container string, previous bool) (*corev1.Pod, instance, error) {
	look := func() (*corev1.Pod, instance, error) {
		pod := h.cfg.Pod(namespace, name)
		if pod == nil {
			return nil, instance{}, refuse(http.StatusNotFound, "pod %q does not exist", name)
		}
		chosen, err := chooseInstance(pod, container, previous)
		return pod, chosen, err
	}
	if pod, chosen, err := look(); err == nil {
		return pod, chosen, nil
	}
	if err := pause.For(ctx, h.timings.statusPoll); err != nil {
		return nil, instance{}, err
	}
	return look()
}
