package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/acted"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/child"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/controlplane"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

const (
	namespace = "default"
	patience  = 10 * time.Minute
	// The node's own number of status writers.
	writers = 32
	// Steps that were closer would share writes, which they do not on AWS.
	taskStep = 500 * time.Millisecond
)

// podSpec is a typical replica, with the token volume that admission would add.
const podSpec = `
serviceAccountName: default
containers:
- name: app
  image: example.test/app:1
  command: [/app, --port=8080]
  env: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}, {name: MODE, value: fast}]
  ports: [{name: http, containerPort: 8080}]
  resources: {limits: {cpu: 250m, memory: 256Mi}}
  readinessProbe: {httpGet: {path: /ready, port: http}}
  volumeMounts: [{name: kube-api-access-bench, mountPath: /var/run/secrets/kubernetes.io/serviceaccount}]
volumes:
- name: kube-api-access-bench
  projected:
    sources:
    - serviceAccountToken: {path: token, expirationSeconds: 3607}
    - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
`

// rig is an API server, local AWS and the node. It has no scheduler or controllers, which would only add noise.
type rig struct {
	*sandbox.Stack
	ctx            context.Context
	undo           []func()
	profileAddress string
	kube           kubernetes.Interface
	ecs            *ecs.Client
	node           *sandbox.Node
	runtime        *acted.Runtime
	watcher        *watcher
	spec           corev1.PodSpec
	// pods run on the node. spares are like them, but on no live node, for bare patches.
	pods, spares  []*pod
	made, changes int
}

type pod struct {
	*corev1.Pod
	task, address string
}

func (r *rig) start() {
	ctx := r.ctx
	dir, err := os.MkdirTemp("", "fargate-bench-")
	must(err)
	r.undo = append(r.undo, func() { _ = os.RemoveAll(dir) })
	must(yaml.UnmarshalStrict([]byte(podSpec), &r.spec))
	plane, err := controlplane.Start(ctx, controlplane.Options{Dir: filepath.Join(dir, "controlplane"), APIServerOnly: true})
	must(err)
	r.undo = append(r.undo, plane.Stop)
	r.Stack, err = sandbox.Start(ctx, sandbox.Options{Dir: dir, Binary: *binary, Plane: plane, AWS: localaws.Config{
		Runtime: r.runtime, Timings: localaws.Timings{Provision: taskStep, Pull: taskStep, Deprovision: taskStep},
	}})
	must(err)
	r.undo = append(r.undo, r.Stop)
	config := plane.RESTConfig()
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	r.kube, r.ecs = kubernetes.NewForConfigOrDie(config), ecs.NewFromConfig(r.AWS.SDKConfig())
	r.watcher = startWatcher(ctx, r.kube)
	r.profileAddress, err = child.FreeAddress()
	must(err)
	r.node, err = r.StartNode(sandbox.NodeOptions{
		Flags: []string{"--launcher-image=" + sandbox.LauncherImage, "--profile-address=" + r.profileAddress},
		Env:   []string{fmt.Sprint("GOMEMLIMIT=", *memory<<20*9/10), "GOGC=" + *gcPercent},
	})
	must(err)
	r.await("the namespace", func() bool {
		_, err := r.kube.CoreV1().ServiceAccounts(namespace).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, metav1.CreateOptions{})
		return err == nil
	})
	r.awaitLeader()
	r.spares = r.create(100, "elsewhere")
}

func (r *rig) stop() {
	for _, undo := range slices.Backward(r.undo) {
		undo()
	}
}

func (r *rig) await(what string, done func() bool) {
	if err := wait.PollUntilContextTimeout(r.ctx, 20*time.Millisecond, patience, true, func(context.Context) (bool, error) { return done(), nil }); err != nil {
		log, _ := r.node.Log()
		must(fmt.Errorf("wait for %s: %w\n%s", what, err, log[max(0, len(log)-4096):]))
	}
}

func (r *rig) sleep(d time.Duration) {
	must(pause.For(r.ctx, d))
}

func (r *rig) metric(name string) float64 {
	metrics, err := r.node.Metrics(r.ctx)
	must(err)
	sum, found := metrics.Sum(name)
	if !found {
		must(fmt.Errorf("the node has no metric %s", name))
	}
	return sum
}

func (r *rig) awaitLeader() {
	r.await("the first reconcile", func() bool {
		r.sleep(200 * time.Millisecond)
		_, err := r.node.Get(r.ctx, "/readyz")
		return err == nil && r.metric("reconcile_last_success_timestamp_seconds") > 0
	})
}

func (r *rig) awaitReady(pods []*pod) {
	r.await("pods to be Ready", func() bool {
		_, ready := r.watcher.count(pods)
		return ready == len(pods)
	})
}

// awaitQuiet waits until the node has written nothing, Events included, and has not read ECS, for a few seconds.
func (r *rig) awaitQuiet() {
	activity := func() string {
		list, err := r.kube.CoreV1().Events(namespace).List(r.ctx, metav1.ListOptions{Limit: 1})
		must(err)
		var events int64
		if list.RemainingItemCount != nil {
			events = *list.RemainingItemCount
		}
		return fmt.Sprint(events, r.AWS.Calls(localaws.ECS), r.metric("pod_writes_total"))
	}
	r.await("the node to be quiet", func() bool {
		before := activity()
		r.sleep(3*time.Second + time.Duration(len(r.pods))*1500*time.Microsecond)
		return activity() == before
	})
}

func concurrently(n int, do func(i int) error) { must(inParallel(n, do)) }

func inParallel(n int, do func(i int) error) error {
	var group errgroup.Group
	group.SetLimit(writers)
	for i := range n {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

func (r *rig) create(n int, nodeName string) []*pod {
	pods, wait := r.startCreating(n, nodeName, r.spec)
	must(wait())
	return pods
}

// startCreating fills pods in the background.
func (r *rig) startCreating(n int, nodeName string, spec corev1.PodSpec) (pods []*pod, wait func() error) {
	pods, first := make([]*pod, n), r.made
	r.made += n
	var creating errgroup.Group
	create := func(i int) error {
		made := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("app-%d", first+i), Labels: map[string]string{"app": "bench"}}, Spec: spec}
		made.Spec.NodeName = nodeName
		made, err := r.kube.CoreV1().Pods(namespace).Create(r.ctx, made, metav1.CreateOptions{})
		pods[i] = &pod{Pod: made}
		return err
	}
	creating.Go(func() error { return inParallel(n, create) })
	return pods, creating.Wait
}

// keep makes running pods part of the measured set.
func (r *rig) keep(pods []*pod) {
	tasks := map[string]localaws.TaskInfo{}
	for _, info := range r.AWS.Tasks() {
		tasks[strings.Split(info.Group, "_")[1]] = info
	}
	for _, p := range pods {
		p.task, p.address = tasks[string(p.UID)].ARN, tasks[string(p.UID)].IP
	}
	r.pods = append(r.pods, pods...)
	if wanted("services") {
		r.useServices()
	}
}
