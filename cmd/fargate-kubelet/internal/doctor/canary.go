package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	// An event takes about a second; a lag above this suggests that a reconcile did its work.
	slowLag        = 10 * time.Second
	clockSlack     = time.Second
	cleanupTimeout = time.Minute
	pollGap        = 500 * time.Millisecond
	nobody         = int64(65534)
)

// Canary says how to launch the canary pod.
type Canary struct {
	// Image needs sh and sleep.
	Image, Namespace string
	Timeout          time.Duration
}

// canaryPod meets the restricted Pod Security level, and fits the smallest task.
func canaryPod(cfg Config) *corev1.Pod {
	size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("64Mi")}
	script, messagePolicy := "sleep 3", corev1.TerminationMessageReadFile
	if cfg.Node.LauncherImage != "" {
		// A launcher that has had a signal leaves the pod's end to ECS, whose path to the node is what the canary times.
		script = "kill -WINCH 1; " + script
	}
	if cfg.servicesOn() {
		script, messagePolicy = script+" && "+callScript(), corev1.TerminationMessageFallbackToLogsOnError
	}
	return &corev1.Pod{
		// The pod is named here, so that it can be deleted even if the reply to its creation is lost.
		ObjectMeta: metav1.ObjectMeta{Name: "fargate-kubelet-canary-" + rand.String(8), Labels: map[string]string{"app.kubernetes.io/name": "fargate-kubelet-canary"}},
		Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever,
			// The deadline ends the pod even if the doctor is killed.
			ActiveDeadlineSeconds:         new(int64((cfg.Canary.Timeout + cleanupTimeout).Seconds())),
			TerminationGracePeriodSeconds: new(int64(2)),
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			NodeSelector:                  map[string]string{corev1.LabelHostname: cfg.Node.Name},
			Tolerations:                   []corev1.Toleration{{Key: "virtual-kubelet.io/provider", Operator: corev1.TolerationOpExists}},
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot: new(true), RunAsUser: new(nobody), RunAsGroup: new(nobody),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name: "canary", Image: cfg.Canary.Image, Command: []string{"sh", "-c", script}, TerminationMessagePolicy: messagePolicy,
				Resources: corev1.ResourceRequirements{Requests: size, Limits: size},
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
}

type canary struct {
	cfg    Config
	pods   coreclient.PodInterface
	name   string
	report func(finding)
	began  time.Time
}

func runCanary(ctx context.Context, cfg Config, report func(finding)) {
	if cfg.KubeErr != nil {
		report(notChecked("kubernetes"))
		return
	}
	pod := canaryPod(cfg)
	c := &canary{cfg, cfg.Kube.CoreV1().Pods(cfg.Canary.Namespace), pod.Name, report, time.Now()}
	// An interrupt waits for the reply, or the deletion could overtake the creation.
	pod, err := timed(context.WithoutCancel(ctx), func(ctx context.Context) (*corev1.Pod, error) {
		return c.pods.Create(ctx, pod, metav1.CreateOptions{})
	})
	if !infra.Permanent(err) && !apierrors.IsNotFound(err) {
		defer c.cleanUp(context.WithoutCancel(ctx))
	}
	if err != nil {
		report(fail("cannot create the pod: %v", err).
			fixBy("use a kubeconfig that may create, get, watch and delete pods in --canary-namespace; the node's own account may not"))
		return
	}
	report(ok("created pod %s/%s", pod.Namespace, pod.Name))

	pod, err = c.follow(ctx, pod)
	seen := time.Now()
	switch {
	case ctx.Err() != nil:
		report(fail("interrupted").fixBy("run it again"))
	case errors.Is(err, context.DeadlineExceeded):
		report(fail("not finished after %s: %s", cfg.Canary.Timeout, progress(pod).text).fixBy("mend that cause, or give a longer --canary-timeout"))
	case err != nil:
		report(fail("cannot follow the pod: %v", err).fixBy("allow watch on pods in %s, and run it again", pod.Namespace))
	default:
		c.reportEnd(ctx, pod, seen)
	}
}

func (c *canary) reportEnd(ctx context.Context, pod *corev1.Pod, seen time.Time) {
	call, judged := judgeCall(termination(pod))
	switch {
	case c.cfg.servicesOn() && judged:
		c.report(c.withWarnings(ctx, pod, call))
	case pod.Status.Phase == corev1.PodFailed:
		c.report(fail("the pod failed: %s", describeFailure(pod)).fixBy("give a --canary-image for the node's architecture that has sh and sleep"))
		return
	case c.cfg.Node.ClusterDomain != "" && stateOf(pod).Released:
		c.report(warn("Services were not checked, though the node has a launcher").fixBy("give the doctor the node's --launcher-image"))
	}
	if pod.Status.Phase == corev1.PodSucceeded {
		c.report(ok("succeeded after %s", c.elapsed()))
	}
	c.report(c.measureLag(ctx, pod, seen))
}

func (c *canary) elapsed() time.Duration { return time.Since(c.began).Round(100 * time.Millisecond) }

// follow reports each step until the pod ends, and returns the last version seen.
func (c *canary) follow(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Canary.Timeout)
	defer cancel()
	reported := []string{progress(pod).text}
	err := wait.PollUntilContextCancel(ctx, pollGap, true, func(ctx context.Context) (bool, error) {
		// With no resource version, each watch begins with the pod as it is.
		changes, err := c.pods.Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + c.name})
		if err != nil {
			if infra.Permanent(err) {
				return false, err
			}
			return false, nil
		}
		defer changes.Stop()
		for change := range changes.ResultChan() {
			latest, isPod := change.Object.(*corev1.Pod)
			if !isPod {
				break
			}
			if pod = latest; change.Type == watch.Deleted {
				return false, errors.New("something else deleted it")
			}
			if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
				return true, nil
			}
			if step := progress(pod); !slices.Contains(reported, step.text) {
				reported = append(reported, step.text)
				step.text = fmt.Sprintf("after %s: %s", c.elapsed(), step.text)
				c.report(step)
			}
		}
		return false, nil
	})
	return pod, err
}

// progress says where an unfinished pod is, and warns if something holds it up.
func progress(pod *corev1.Pod) finding {
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodScheduled && c.Status == corev1.ConditionFalse {
			return warn("cannot be scheduled: %s", c.Message)
		}
	}
	state := stateOf(pod)
	switch {
	case pod.Spec.NodeName == "":
		return ok("waiting for the scheduler")
	case pod.Status.Phase == corev1.PodRunning:
		return ok("running at %s", pod.Status.PodIP)
	case state.Reason != "":
		return warn("waiting: %s: %s", state.Reason, state.Message)
	}
	for _, c := range pod.Status.ContainerStatuses {
		if w := c.State.Waiting; w != nil && w.Reason != "ContainerCreating" && w.Reason != "PodInitializing" {
			return warn("waiting: %s: %s", w.Reason, w.Message)
		}
	}
	if state.NamesTask() {
		return ok("task %s is starting", task.ID(state.Task))
	}
	if state.Stage() == podstate.Launching {
		return ok("node %s is launching its task", pod.Spec.NodeName)
	}
	return ok("scheduled, and waiting for node %s to launch it", pod.Spec.NodeName)
}

// stateOf is empty until the node has written to the pod.
func stateOf(pod *corev1.Pod) podstate.State {
	text, _ := podstate.Stored(pod)
	state, _ := podstate.Parse(text, pod.UID)
	return state
}

// termination is nil unless the pod's one container has ended.
func termination(pod *corev1.Pod) *corev1.ContainerStateTerminated {
	if len(pod.Status.ContainerStatuses) == 0 {
		return nil
	}
	return pod.Status.ContainerStatuses[0].State.Terminated
}

func describeFailure(pod *corev1.Pod) string {
	if t := termination(pod); t != nil {
		return fmt.Sprintf("%s, exit code %d %s", t.Reason, t.ExitCode, cmp.Or(t.Message, pod.Status.Message))
	}
	return pod.Status.Reason + " " + pod.Status.Message
}

// measureLag compares the time at which the pod was seen to end with the time at which its end could first be known.
func (c *canary) measureLag(ctx context.Context, pod *corev1.Pod, seen time.Time) finding {
	state := stateOf(pod)
	if c.cfg.AWSErr != nil {
		return notChecked("credentials")
	}
	if !state.NamesTask() {
		return warn("cannot measure the lag: the pod names no task").fixBy("check that --node-name is a fargate-kubelet node")
	}
	ecs := infra.NewECS(c.cfg.AWS, c.cfg.Node.Cluster)
	var found []task.Snapshot
	// Reads can be behind the event that the node applied.
	err := wait.PollUntilContextTimeout(ctx, pollGap, readTimeout, true, func(ctx context.Context) (_ bool, err error) {
		found, _, err = ecs.Describe(ctx, []string{state.Task})
		return len(found) == 1 && found[0].Version >= state.TaskVersion, err
	})
	if err != nil {
		return unread(levelWarn, "the task, to measure the lag", &callError{"ecs:DescribeTasks", err})
	}
	return judgeLag(seen.Sub(reportedAt(found[0], state.TaskVersion, exitedAt(pod), seen)))
}

func exitedAt(pod *corev1.Pod) time.Time {
	if t := termination(pod); t != nil {
		return t.FinishedAt.Time
	}
	return time.Time{}
}

// reportedAt estimates when ECS published the task version that ended the pod. The read may be of a later
// version, whose later timestamps are then left out.
// ECS may report an exit only at stoppingAt, half a minute after executionStoppedAt. It may also report
// it while the task runs on, in a version that has no timestamp of its own.
func reportedAt(read task.Snapshot, version int64, exited, seen time.Time) time.Time {
	if read.Version > version {
		read.StoppedAt = time.Time{}
		for _, at := range []*time.Time{&read.ExecutionStoppedAt, &read.StoppingAt} {
			if at.After(seen.Add(clockSlack)) {
				*at = time.Time{}
			}
		}
	}
	if changed := read.ChangedAt(); changed.After(exited) {
		return changed
	}
	return exited
}

func judgeLag(lag time.Duration) finding {
	switch lag = lag.Round(time.Millisecond); {
	case lag < -clockSlack:
		return warn("cannot measure the lag: this machine's clock is at least %s behind AWS's", -lag).fixBy("set the clock")
	case lag > slowLag:
		return warn("lag %s from the task's end in ECS to the pod's status", lag).fixBy("check the queue and rule lines above, and this machine's clock")
	default:
		return ok("lag %s from the task's end in ECS to the pod's status", max(lag, 0))
	}
}

// cleanUp does not force the deletion: the pod goes once the node has stopped its task.
func (c *canary) cleanUp(ctx context.Context) {
	var last error
	err := wait.PollUntilContextTimeout(ctx, pollGap, cleanupTimeout, true, func(ctx context.Context) (bool, error) {
		last = c.pods.Delete(ctx, c.name, metav1.DeleteOptions{})
		return apierrors.IsNotFound(last) || infra.Permanent(last), nil
	})
	switch {
	case apierrors.IsNotFound(last):
		c.report(ok("deleted the pod"))
	case err != nil && (last == nil || c.terminating(ctx)):
		c.report(warn("pod %s is still terminating", c.name).fixBy("it goes once the node has stopped its task; check that the node runs"))
	default:
		c.report(fail("cannot delete the pod: %v", last).fixBy("kubectl delete pod --namespace %s %s", c.cfg.Canary.Namespace, c.name))
	}
}

func (c *canary) terminating(ctx context.Context) bool {
	pod, err := get(ctx, c.pods.Get, c.name)
	return err == nil && pod.DeletionTimestamp != nil
}
