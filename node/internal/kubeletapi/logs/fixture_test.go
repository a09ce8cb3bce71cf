package logs

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// fixture serves the log of one pod, whose container main runs in the task t1.
type fixture struct {
	*localaws.Cloud
	t       testing.TB
	handler *Handler
	router  *http.ServeMux
	url     string
	pod     atomic.Pointer[corev1.Pod]
}

var longAgo = time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)

func start(t testing.TB, adjust ...func(*Handler)) *fixture {
	cloud, err := localaws.Start(localaws.Config{NoRateLimits: true})
	check(t, err)
	t.Cleanup(cloud.Close)
	f := &fixture{Cloud: cloud, t: t, router: http.NewServeMux()}
	f.handler = New(Config{
		Logs: infra.NewLogs(cloud.SDKConfig()), Group: localaws.LogGroup, Cluster: "arn:aws:ecs:r:1:cluster/prod", Rate: 1000,
		Pod: func(_, _ string) *corev1.Pod { return f.pod.Load() }, Log: slog.New(slog.DiscardHandler),
		Report: func(types.UID) intent.Report { return intent.Report{} },
		Dial:   func(context.Context, types.UID, task.ContainerID) (net.Conn, error) { return nil, net.ErrClosed },
	})
	timings := &f.handler.timings
	timings.minPoll, timings.maxPoll, timings.statusPoll, timings.minSettle = 10*time.Millisecond, 50*time.Millisecond, 5*time.Millisecond, 50*time.Millisecond
	for _, change := range adjust {
		change(f.handler)
	}
	f.router.Handle("/containerLogs/{namespace}/{pod}/{container}", f.handler)
	server := httptest.NewServer(f.router)
	t.Cleanup(server.Close)
	f.url = server.URL + "/containerLogs/ns/p/main?"
	f.set(corev1.ContainerStatus{State: running(time.Now())})
	return f
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func running(since time.Time) corev1.ContainerState {
	return corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(since)}}
}

// exited gives a state whose instance is taken to end at the time given.
func exited(taskID string, at time.Time) corev1.ContainerState {
	return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ContainerID: "ecs://" + taskID + "/main", FinishedAt: metav1.NewTime(at.Add(-time.Second))}}
}

func waiting(reason string) corev1.ContainerState {
	return corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}
}

func (f *fixture) set(status corev1.ContainerStatus) {
	if status.Name = "main"; status.ContainerID == "" {
		status.ContainerID = "ecs://t1/main"
	}
	f.pod.Store(&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "p", UID: "u"},
		Status:     corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{status}},
	})
}

func (f *fixture) end(at time.Time) { f.set(corev1.ContainerStatus{State: exited("t1", at)}) }

func (f *fixture) print(at time.Time, line string) {
	f.AppendLog(localaws.LogGroup, taskdef.LogStream("t1", "main"), at, line)
}

// open returns once the headers have come.
func (f *fixture) open(query string) *http.Response {
	f.t.Helper()
	// A call may carry a whole rotation, which is slow under the race detector.
	ctx, cancel := context.WithTimeout(f.t.Context(), 5*time.Minute)
	f.t.Cleanup(cancel)
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, f.url+query, nil)
	check(f.t, err)
	response, err := http.DefaultClient.Do(request)
	check(f.t, err)
	return response
}

// rest reads to the end, and returns the body after any status but 200.
func (f *fixture) rest(response *http.Response) string {
	f.t.Helper()
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	check(f.t, err)
	if response.StatusCode != http.StatusOK {
		return strconv.Itoa(response.StatusCode) + " " + string(body)
	}
	return string(body)
}

func (f *fixture) expect(query, want string) {
	f.t.Helper()
	f.expectRest(f.open(query), want) //nolint:bodyclose // rest closes it.
}

func (f *fixture) expectRest(response *http.Response, want string) {
	f.t.Helper()
	if got := f.rest(response); got != want {
		f.t.Errorf("?%s: got %.200q, want %.200q", response.Request.URL.RawQuery, got, want)
	}
}

func (f *fixture) expectRefusal(query string, status int, words string) {
	f.t.Helper()
	got := f.rest(f.open(query)) //nolint:bodyclose // rest closes it.
	if !strings.HasPrefix(got, strconv.Itoa(status)+" ") || !strings.Contains(got, words) {
		f.t.Errorf("?%s: got %q, want %d and %q", query, got, status, words)
	}
}

func (f *fixture) until(what string, done func() bool) {
	f.t.Helper()
	if wait.PollUntilContextTimeout(f.t.Context(), 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(), nil }) != nil {
		f.t.Fatal("waited a minute for", what)
	}
}
