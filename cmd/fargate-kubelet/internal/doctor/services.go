package doctor

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	// Every cluster has this Service, so the canary needs no server of its own. The short name tests the search path too.
	calledService, calledPort = "kubernetes.default.svc", "443"
	// exitNoLauncher is the script's own, beside the launcher's exit codes.
	exitNoLauncher = 5
)

func (cfg Config) servicesOn() bool {
	return cfg.Node.LauncherImage != "" && cfg.Node.ClusterDomain != ""
}

// callScript has the launcher make the call. A probe could not: Pod Security forbids a probe to name a host.
func callScript() string {
	return fmt.Sprintf("if [ -x %s ]; then exec %[1]s %s %s %s; else exit %d; fi", channel.Binary, channel.CallCommand, calledService, calledPort, exitNoLauncher)
}

// judgeCall reads the end of callScript. It returns false if the container ended for another reason.
func judgeCall(end *corev1.ContainerStateTerminated) (f finding, judged bool) {
	if end == nil {
		return finding{}, false
	}
	switch end.ExitCode {
	case 0:
		return ok("looked up the Service %s, and called it", calledService), true
	case exitNoLauncher:
		return fail("the pod ran without the launcher, and so without Services").
			fixBy("start the node with --launcher-image, or do not give that flag to the doctor"), true
	case channel.ExitUsage:
		return warn("the launcher is too old to give pods Services").fixBy("set the node's --launcher-image to the node's own version"), true
	case channel.ExitNoAddress:
		return fail("cannot look up %s: %s", calledService, end.Message).
			fixBy("mend the rbac line above, and check that the node is as new as the doctor; if it runs with --services=false, give the doctor that too"), true
	case channel.ExitNoAnswer:
		return fail("looked up %s, but cannot call it: %s", calledService, end.Message).
			fixBy("let the tasks' security group reach the addresses and port in `kubectl get endpointslice kubernetes --namespace default`; on EKS, admit it to the cluster security group on port 443"), true
	}
	return finding{}, false
}

// withWarnings adds the pod's Warning Events to a fault, if they can be read.
func (c *canary) withWarnings(ctx context.Context, pod *corev1.Pod, f finding) finding {
	if f.level == levelOK {
		return f
	}
	events, err := timed(ctx, func(ctx context.Context) (*corev1.EventList, error) {
		about := fields.Set{"involvedObject.uid": string(pod.UID), "type": corev1.EventTypeWarning}
		return c.cfg.Kube.CoreV1().Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: about.String(), Limit: 3})
	})
	if err != nil {
		return f
	}
	for _, event := range events.Items {
		f.text = fmt.Sprintf("%s; Event %s: %s", strings.TrimSpace(f.text), event.Reason, event.Message)
	}
	return f
}
