package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
)

// tappedReplica is a replica whose requests are counted from outside.
type tappedReplica struct {
	*sandbox.Node
	api      *apiProxy
	awsCalls atomic.Int64
}

func (e *env) startTappedReplica() *tappedReplica {
	e.t.Helper()
	r := &tappedReplica{api: e.startAPIProxy()}
	target, err := url.Parse(e.AWS.Endpoint())
	must(e.t, err)
	tap := httptest.NewServer(&httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			r.awsCalls.Add(1)
			request.SetURL(target)
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	})
	e.t.Cleanup(func() {
		tap.CloseClientConnections()
		tap.Close()
	})
	r.Node, err = e.StartNode(sandbox.NodeOptions{
		Name: e.nodeName, Flags: slices.Concat(e.flags, []string{r.api.flag}),
		Env: []string{"AWS_ENDPOINT_URL_ECS=" + tap.URL, "AWS_ENDPOINT_URL_SQS=" + tap.URL},
	})
	must(e.t, err)
	must(e.t, r.WaitReady(e.t.Context()))
	return r
}

// work counts AWS calls, and writes to anything but the leader's lease.
func (r *tappedReplica) work() string {
	writes := slices.DeleteFunc(r.api.requests(`^(POST|PUT|PATCH|DELETE) `), func(line string) bool {
		return strings.Contains(line, "/leases/fargate-kubelet-leader-")
	})
	return fmt.Sprintf("%d AWS calls and %d writes", r.awsCalls.Load(), len(writes))
}

// waitCampaigning waits until the replica has looked at the leader's lease a few times more.
func (e *env) waitCampaigning(r *tappedReplica) {
	e.t.Helper()
	const looks = `^GET .*/leases/fargate-kubelet-leader-`
	before := len(r.api.requests(looks))
	e.eventually("the replica to campaign", func() bool { return len(r.api.requests(looks)) >= before+3 })
}

func replicaLeads(t testing.TB, node *sandbox.Node) bool {
	t.Helper()
	metrics, err := node.Metrics(t.Context())
	must(t, err)
	leader, _ := metrics.Sum("leader")
	return leader == 1
}

func TestStandbyWaitsAndThenTakesOver(t *testing.T) {
	for name, clean := range map[string]bool{"kill -9": false, "clean stop": true} {
		t.Run(name, func(t *testing.T) {
			e := start(t, options{flags: []string{eventsOnly}})
			standby := e.startTappedReplica()
			atStart := standby.awsCalls.Load()
			e.run("during", corev1.RestartPolicyNever, forever)
			e.run("after", corev1.RestartPolicyNever, forever)
			during, after := e.waitPod("during", ready), e.waitPod("after", ready)
			e.waitCampaigning(standby)
			expect(t, "the standby's work", standby.work(), fmt.Sprintf("%d AWS calls and 0 writes", atStart))
			expect(t, "the standby leads", replicaLeads(t, standby.Node), false)

			began := time.Now()
			if clean {
				must(t, e.node.Stop())
				lease, err := e.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(t.Context(), "fargate-kubelet-leader-"+e.nodeName, metav1.GetOptions{})
				must(t, err)
				expect(t, "the lease is left to expire", strings.HasSuffix(*lease.Spec.HolderIdentity, e.node.MetricsAddress), false)
			} else {
				e.node.Kill()
			}
			e.exit(during, "main", 3)
			expect(t, "during", outcome(e.waitPod("during", ended)), "Failed Error 3")
			t.Logf("status flowed again after %s", time.Since(began).Round(time.Millisecond))

			e.exit(after, "main", 0)
			expect(t, "after", outcome(e.waitPod("after", ended)), "Succeeded Completed 0")
			e.run("new", corev1.RestartPolicyNever, forever)
			e.waitPod("new", ready)
			e.eventually("the new leader to apply an event", func() bool {
				metrics, err := standby.Metrics(t.Context())
				must(t, err)
				applied, _ := metrics.Sum("events_total", "outcome=applied")
				return applied > 0
			})
			expect(t, "tasks", len(e.AWS.Tasks()), 3)
		})
	}
}

func TestPausedLeaderDoesNothingMore(t *testing.T) {
	e := start(t, options{noNode: true, flags: []string{"--reconcile-interval=5s"}})
	old := e.startTappedReplica()
	e.run("ends", corev1.RestartPolicyNever, forever)
	e.run("deleted", corev1.RestartPolicyAlways, forever)
	ends, deleted := e.waitPod("ends", ready), e.waitPod("deleted", ready)
	successor := e.startNode()
	e.waitDrained()

	// When the old leader resumes, it finds an event, a deletion, a new pod and an overdue reconcile.
	old.Pause()
	defer old.Resume()
	e.exit(ends, "main", 3)
	e.kubectl("delete", "pod", "deleted", "--wait=false")
	e.run("new", corev1.RestartPolicyNever, forever)
	e.waitPod("ends", ended)
	e.waitGone(deleted)
	e.waitPod("new", ready)

	before := old.work()
	old.Resume()
	e.eventually("the old leader to stand by", func() bool { return !replicaLeads(t, old.Node) })
	e.waitCampaigning(old)
	expect(t, "work since the pause", old.work(), before)
	must(t, old.WaitReady(t.Context()))

	must(t, successor.Stop())
	e.exit(e.pod("new"), "main", 0)
	expect(t, "in a second term", outcome(e.waitPod("new", ended)), "Succeeded Completed 0")
	expect(t, "tasks", len(e.AWS.Tasks()), 3)
}

func TestPodsSurviveNodeRestart(t *testing.T) {
	const selector = "app=survivor"
	e := start(t, options{flags: []string{"--reconcile-interval=1s"}})
	e.apply(fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: survivor}
spec:
  replicas: 3
  selector: {matchLabels: {app: survivor}}
  template:
    metadata: {labels: {app: survivor}}
    spec:
      containers: [{name: main, image: "busybox:1.37", command: [sh, -c, %q]}]
`, forever))
	before := map[types.UID]*corev1.Pod{}
	for _, pod := range e.waitPods(selector, 3, ready) {
		before[pod.UID] = pod
	}
	e.waitDrained()
	seen := len(e.history(selector))

	e.restartNode()
	e.waitReconcile()
	for _, v := range e.history(selector)[seen:] {
		expect(t, "status across a restart", v.Status, before[v.UID].Status)
	}

	// This imitates a long absence, and what the node lifecycle controller does about it.
	e.node.Kill()
	for _, pod := range before {
		_, err := e.pods().Patch(t.Context(), pod.Name, types.StrategicMergePatchType,
			[]byte(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`), metav1.PatchOptions{}, "status")
		must(t, err)
	}
	e.waitPods(selector, 0, ready)
	e.kubectl("scale", "deployment", "survivor", "--replicas=2")
	surplus := e.waitPod(selector, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
	e.restartNode()
	e.waitGone(surplus)
	e.waitTask(surplus, "STOPPED")
	for _, pod := range e.waitPods(selector, 2, ready) {
		expect(t, "address", pod.Status.PodIP, before[pod.UID].Status.PodIP)
		expect(t, "containers", pod.Status.ContainerStatuses, before[pod.UID].Status.ContainerStatuses)
		expect(t, "task", e.task(pod).DesiredStatus, "RUNNING")
	}
	expect(t, "tasks", len(e.AWS.Tasks()), 3)
}

// BenchmarkTakeover times from the signal to the status of a container that exits just after
// the leader does. The targets are 20 s after kill -9 and 3 s after a clean stop.
func BenchmarkTakeover(b *testing.B) {
	b.Run("kill", func(b *testing.B) { benchmarkTakeover(b, (*sandbox.Node).Kill) })
	b.Run("stop", func(b *testing.B) { benchmarkTakeover(b, func(n *sandbox.Node) { must(b, n.Stop()) }) })
}

func benchmarkTakeover(b *testing.B, end func(*sandbox.Node)) {
	ctx := b.Context()
	stack, err := sandbox.Start(ctx, sandbox.Options{Dir: b.TempDir(), Binary: binary(b, "fargate-kubelet")})
	must(b, err)
	defer stack.Stop()
	for range 2 {
		node, err := stack.StartNode(sandbox.NodeOptions{})
		must(b, err)
		must(b, node.WaitReady(ctx))
	}
	pods := stack.Plane.Client().CoreV1().Pods(metav1.NamespaceDefault)
	await := func(name string, met condition) {
		must(b, wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, patience, true, func(ctx context.Context) (bool, error) {
			pod, err := pods.Get(ctx, name, metav1.GetOptions{})
			return err == nil && met(pod), err
		}))
	}
	leader, standby := stack.Nodes()[0], stack.Nodes()[1]
	var worst time.Duration
	for b.Loop() {
		b.StopTimer()
		pod, err := pods.Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "takeover-"}, Spec: corev1.PodSpec{
			NodeName: leader.Name, RestartPolicy: corev1.RestartPolicyNever,
			Containers: []corev1.Container{{Name: "main", Image: "busybox:1.37", Command: []string{"sh", "-c", forever}}},
		}}, metav1.CreateOptions{})
		must(b, err)
		await(pod.Name, podwatch.Ready)

		b.StartTimer()
		began := time.Now()
		end(leader)
		must(b, stack.AWS.ExitContainer(stack.TasksOf(pod.UID)[0].ARN, "main", 0))
		await(pod.Name, ended)
		worst = max(worst, time.Since(began))
		b.StopTimer()

		must(b, leader.Restart())
		must(b, leader.WaitReady(ctx))
		leader, standby = standby, leader
		b.StartTimer()
	}
	b.ReportMetric(worst.Seconds(), "worst-s")
}
