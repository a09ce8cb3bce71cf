//go:build apps

package apps

import (
	"slices"
	"strings"
	"testing"
	"text/template"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
)

// TestWebShopLosesNoOrder runs nginx, a Python application under gunicorn, Redis and PostgreSQL.
// A customer's pod sends orders all the while, and none of these programs retries one.
//
// An ordinary cluster loses no request to a rolling update of pods that have a preStop delay and
// drain, and none to a restart of the kubelet. When a container crashes, it loses:
//
//  1. the requests that the container holds, or has queued, as it dies;
//  2. if there are other replicas, those that kube-proxy sends to the dead one until it hears
//     that the pod is not Ready;
//  3. if there are none, all that need it until kube-proxy hears that it is Ready again.
//
// The test excuses the first and the third, and only if they failed as that crash would make them.
// It does not excuse the second, since a pod's agent tries another endpoint when one refuses.
// Each acknowledged order must be in both stores, and no order in either of them twice.
func TestWebShopLosesNoOrder(t *testing.T) {
	s := openShop(t)
	s.phase("steady", func() {
		for app := range shopReplicas {
			for _, pod := range s.ready(app) {
				s.checkHardened(pod)
			}
		}
	})
	s.phase("rolling update of the application", func() {
		s.Kubectl("set", "image", "deployment/shop", "shop=web/shop:2")
		s.waitVersion("2")
	})
	s.phase("rolling update of nginx", func() {
		old := s.ready("nginx")
		s.Kubectl("rollout", "restart", "deployment/nginx")
		for _, pod := range old {
			s.WaitGone(pod)
		}
	})
	s.phase("crash of the application", func() { s.waitRestarted(s.crashReplica(s.ready("shop")[0])) })
	s.phase("crash of nginx", func() { s.waitRestarted(s.crashReplica(s.ready("nginx")[0])) })
	s.phase("crash of Redis", func() { s.crashStore("redis") })
	s.phase("crash of PostgreSQL", func() { s.crashStore("postgresql") })
	s.phase("kill -9 of the node", func() {
		s.node.Kill()
		s.waitOrders(250)
		s.restartNode()
	})
	s.phase("kill -9 of the node in a rolling update", func() {
		old := s.ready("shop")
		s.Kubectl("set", "image", "deployment/shop", "shop=web/shop:3")
		s.WaitSeen("app=shop", func(pod *corev1.Pod) bool {
			return pod.DeletionTimestamp != nil && (pod.UID == old[0].UID || pod.UID == old[1].UID)
		})
		s.node.Kill()
		s.waitOrders(250)
		s.restartNode()
		s.waitVersion("3")
	})
	s.phase("crash of the application with the node down", func() {
		pod := s.ready("shop")[0]
		s.node.Kill()
		s.crashReplica(pod)
		s.waitServedBy(pod.Name, "3")
		s.restartNode()
		s.waitRestarted(pod)
	})
	s.judge()
	s.checkPods()
}

var shopReplicas = map[string]int{"nginx": 2, "shop": 2, "redis": 1, "postgresql": 1}

// shopPropagation is what an ordinary cluster is allowed for telling kube-proxy that a pod is Ready.
// kube-proxy alone may wait a second, and the rest is for a loaded machine.
const shopPropagation = 3 * time.Second

// shop is the running application, and a record of what the test has done to it.
type shop struct {
	env
	// customer is the address of the customer's pod.
	customer string
	phases   []*shopPhase
	outages  []webOutage
	// crashes are counted by the pod's name.
	crashes map[string]int32
}

type shopPhase struct {
	name                    string
	began                   time.Time
	took                    time.Duration
	orders, lost, unexcused int
}

func openShop(t *testing.T) *shop {
	s := &shop{env: start(t), crashes: map[string]int32{}}
	addWebImages(s.env)
	var manifests strings.Builder
	must(t, template.Must(template.ParseFiles("testdata/web/shop.yaml")).Execute(&manifests, nil))
	s.Apply(manifests.String())
	for app, replicas := range shopReplicas {
		s.ready(app)
		s.Eventually("the endpoints of "+app, func() bool {
			ready := s.Kubectl("get", "endpointslices", "--selector=kubernetes.io/service-name="+app, "--output=jsonpath={..conditions.ready}")
			return strings.Count(ready, "true") == replicas
		})
	}
	s.Apply(`
apiVersion: v1
kind: Pod
metadata: {name: customer}
spec:
  containers:
    - {name: customer, image: "web/customer:1", args: ["http://nginx/orders"], readinessProbe: {tcpSocket: {port: 9000}, periodSeconds: 1}}
`)
	s.customer = s.WaitPod("customer", podwatch.Ready).Status.PodIP
	return s
}

// phase ends when every order that act could have harmed has ended, so that it is counted here.
func (s *shop) phase(name string, act func()) {
	p := &shopPhase{name: name, began: time.Now()}
	s.phases = append(s.phases, p)
	s.T.Log(p.began.Format(time.StampMilli), name)
	act()
	s.waitOrders(100)
	p.took = time.Since(p.began)
}

// ready waits for all of an app's replicas.
func (s *shop) ready(app string) []*corev1.Pod {
	s.T.Helper()
	return s.WaitPods("app="+app, shopReplicas[app], func(pod *corev1.Pod) bool { return podwatch.Ready(pod) && pod.DeletionTimestamp == nil })
}

// waitVersion waits until the application's other versions have gone, and each new pod gets orders.
func (s *shop) waitVersion(version string) {
	s.T.Helper()
	s.WaitPods("app=shop", 0, func(pod *corev1.Pod) bool { return pod.Spec.Containers[0].Image != "web/shop:"+version })
	for _, pod := range s.ready("shop") {
		s.waitServedBy(pod.Name, version)
	}
}

// crashReplica excuses what the container held: nginx answers 502 for the application, and nobody answers for nginx.
func (s *shop) crashReplica(pod *corev1.Pod) *corev1.Pod {
	s.T.Helper()
	outage := webOutage{from: time.Now(), outcome: "no answer"}
	if pod.Labels["app"] == "shop" {
		outage.outcome, outage.holder = "502", pod.Name
	}
	s.crash(pod)
	outage.until = time.Now()
	s.outages = append(s.outages, outage)
	return pod
}

// crashStore excuses the orders that the application refuses for want of the store, until that is Ready again.
func (s *shop) crashStore(app string) {
	s.T.Helper()
	pod, from := s.ready(app)[0], time.Now()
	s.crash(pod)
	back := s.waitRestarted(pod)
	s.T.Logf("%s was Ready again after %s", app, back.Sub(from).Round(time.Millisecond))
	s.outages = append(s.outages, webOutage{from: from, until: back.Add(shopPropagation), outcome: "503 " + app})
}

func (s *shop) crash(pod *corev1.Pod) {
	s.T.Helper()
	s.crashes[pod.Name]++
	s.killProgram(pod)
}

// waitRestarted returns when the pod was seen to be Ready after its latest crash.
func (s *shop) waitRestarted(pod *corev1.Pod) time.Time {
	s.T.Helper()
	seen := s.WaitSeen(pod.Name, func(pod *corev1.Pod) bool {
		return podwatch.Ready(pod) && pod.Status.ContainerStatuses[0].RestartCount == s.crashes[pod.Name]
	})
	if last := seen.Status.ContainerStatuses[0].LastTerminationState.Terminated; last == nil || last.ExitCode != 137 {
		s.T.Errorf("pod %s was killed, and its last state is %v", pod.Name, last)
	}
	return seen.SeenAt
}

func (s *shop) restartNode() {
	s.T.Helper()
	must(s.T, s.node.Restart())
	must(s.T, s.node.WaitReady(s.T.Context()))
}

// checkPods wants each pod to have had one task, to have restarted only for its crashes, and to have stopped cleanly.
func (s *shop) checkPods() {
	history := s.Watch.History()
	for _, v := range slices.Concat(history.Current(), history.Where(func(v podwatch.Version) bool { return v.Gone })) {
		status := v.Status.ContainerStatuses[0]
		if tasks := len(s.TasksOf(v.UID)); tasks != 1 || status.RestartCount != s.crashes[v.Name] {
			s.T.Errorf("pod %s has had %d tasks and %d restarts, want 1 and %d", v.Name, tasks, status.RestartCount, s.crashes[v.Name])
		}
		if ended := status.State.Terminated; v.Gone && (ended == nil || ended.ExitCode != 0) {
			s.T.Errorf("pod %s was removed in the state %v, want exit code 0", v.Name, &status.State)
		}
	}
}
