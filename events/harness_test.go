package events

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// localConfig loads the product's AWS configuration, aimed at a local endpoint.
func localConfig(t testing.TB, endpoint string) aws.Config {
	t.Helper()
	none := filepath.Join(t.TempDir(), "none")
	for name, value := range map[string]string{
		"AWS_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true", "AWS_PROFILE": "", "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "",
		"AWS_ENDPOINT_URL": endpoint, "AWS_ENDPOINT_URL_SQS": endpoint, "AWS_ENDPOINT_URL_ECS": endpoint,
		"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_SESSION_TOKEN": "",
		"AWS_CONFIG_FILE": none, "AWS_SHARED_CREDENTIALS_FILE": none,
	} {
		t.Setenv(name, value)
	}
	cfg, err := infra.LoadAWS(t.Context(), metrics.New())
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// call is one SQS request on its way from the consumer to the queue.
type call struct {
	action  string
	Entries []struct {
		ID, ReceiptHandle string
		VisibilityTimeout int
	}
}

// fault may answer a call in the queue's place, and then returns true.
type fault func(w http.ResponseWriter, c call) bool

// rig is a consumer on a queue of its own, and that consumer's Sink.
type rig struct {
	t        testing.TB
	admin    *sqs.Client
	queueURL string
	config   Config
	fault    atomic.Pointer[fault]
	// holding makes Offer keep done until finish.
	holding atomic.Bool

	mu        sync.Mutex
	offered   []string
	versions  map[string]int64
	pending   []func(metrics.EventOutcome)
	reachable []bool
	calls     []call
	log       bytes.Buffer
}

func newRig(t testing.TB, endpoint, queueURL string) *rig {
	r := &rig{t: t, admin: sqs.NewFromConfig(localConfig(t, endpoint)), queueURL: queueURL, versions: map[string]int64{}}
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 128}}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		c := call{action: strings.TrimPrefix(req.Header.Get("X-Amz-Target"), "AmazonSQS.")}
		_ = json.Unmarshal(body, &c)
		r.locked(func() { r.calls = append(r.calls, c) })
		if f := r.fault.Load(); f != nil && (*f)(w, c) {
			return
		}
		onward, _ := http.NewRequestWithContext(req.Context(), req.Method, endpoint, bytes.NewReader(body))
		onward.Header = req.Header
		resp, err := client.Do(onward)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer func() { _ = resp.Body.Close() }()
		w.WriteHeader(resp.StatusCode)
		_, _ = io.Copy(w, resp.Body)
	}))
	t.Cleanup(front.Close)
	t.Cleanup(client.CloseIdleConnections)
	r.config = Config{
		Queue:   infra.NewQueue(localConfig(t, front.URL), queueURL),
		Sink:    r,
		Metrics: metrics.New(),
		Log:     slog.New(slog.NewTextHandler(r, nil)),
	}
	return r
}

func (r *rig) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

func (r *rig) Write(line []byte) (int, error) {
	r.locked(func() { r.log.Write(line) })
	return len(line), nil
}

func (r *rig) Offer(s task.Snapshot, done func(metrics.EventOutcome)) {
	r.locked(func() {
		r.offered = append(r.offered, s.ARN)
		r.versions[s.ARN] = max(r.versions[s.ARN], s.Version)
		switch {
		case s.Version < r.versions[s.ARN]:
			done(metrics.EventStale)
		case s.StartedBy == "someone-else":
			done(metrics.EventForeign)
		case r.holding.Load():
			r.pending = append(r.pending, done)
		default:
			done(metrics.EventApplied)
		}
	})
}

func (r *rig) QueueReachable(ok bool) { r.locked(func() { r.reachable = append(r.reachable, ok) }) }

// finish ends the syncs of the first n pending offers.
func (r *rig) finish(n int) {
	r.locked(func() {
		for _, done := range r.pending[:n] {
			done(metrics.EventApplied)
		}
		r.pending = r.pending[n:]
	})
}

func (r *rig) finishAll() {
	r.holding.Store(false)
	var n int
	r.locked(func() { n = len(r.pending) })
	r.finish(n)
}

func (r *rig) inject(f fault) { r.fault.Store(&f) }
func (r *rig) heal()          { r.fault.Store(nil) }

// start runs the consumer until stop, which waits for it to end.
func (r *rig) start(ctx context.Context, l limits) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, r.config, l) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			r.t.Errorf("run = %v", err)
		}
	})
	r.t.Cleanup(stop)
	return stop
}

func (r *rig) send(bodies ...string) {
	r.t.Helper()
	for _, body := range bodies {
		if _, err := r.admin.SendMessage(r.t.Context(), &sqs.SendMessageInput{QueueUrl: &r.queueURL, MessageBody: &body}); err != nil {
			r.t.Fatal(err)
		}
	}
}

func (r *rig) sendEvents(n int) {
	r.t.Helper()
	for i := range n {
		r.send(strings.Replace(fullEvent, `"taskArn":"a"`, fmt.Sprintf(`"taskArn":"task/%d"`, i), 1))
	}
}

func (r *rig) depth() (visible, hidden int) {
	r.t.Helper()
	out, err := r.admin.GetQueueAttributes(r.t.Context(), &sqs.GetQueueAttributesInput{
		QueueUrl: &r.queueURL, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameAll},
	})
	if err != nil {
		r.t.Fatal(err)
	}
	visible, _ = strconv.Atoi(out.Attributes["ApproximateNumberOfMessages"])
	hidden, _ = strconv.Atoi(out.Attributes["ApproximateNumberOfMessagesNotVisible"])
	return visible, hidden
}

func (r *rig) remaining() int {
	visible, hidden := r.depth()
	return visible + hidden
}

func (r *rig) offers() (n int) {
	r.locked(func() { n = len(r.offered) })
	return n
}

func (r *rig) callsOf(action string) (calls []call) {
	r.locked(func() {
		calls = slices.DeleteFunc(slices.Clone(r.calls), func(c call) bool { return c.action != action })
	})
	return calls
}

func (r *rig) entries(action string) (n int) {
	for _, c := range r.callsOf(action) {
		n += len(c.Entries)
	}
	return n
}

func (r *rig) counted(outcome metrics.EventOutcome) int {
	return int(testutil.ToFloat64(r.config.Metrics.Events.WithLabelValues(string(outcome))))
}

func (r *rig) inFlight() int { return int(testutil.ToFloat64(r.config.Metrics.EventsInFlight)) }

func (r *rig) logged() (text string) {
	r.locked(func() { text = r.log.String() })
	return text
}

func (r *rig) await(what string, condition func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("still waiting for %s; %d offers, %d in flight, %d in the queue; log:\n%s", what, r.offers(), r.inFlight(), r.remaining(), r.logged())
		}
	}
}

func (r *rig) awaitEmpty() {
	r.t.Helper()
	r.await("an empty queue", func() bool { return r.inFlight() == 0 && r.remaining() == 0 })
}
