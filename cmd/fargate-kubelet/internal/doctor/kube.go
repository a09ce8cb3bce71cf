package doctor

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const reachFix = "check --kubeconfig, its credentials and the route to the API server"

func kubeChecks(cfg Config) []check {
	if cfg.KubeErr != nil {
		return []check{{"kubernetes", func(context.Context) finding {
			return fail("nothing in Kubernetes was checked: %v", cfg.KubeErr).fixBy("check --kubeconfig and KUBECONFIG")
		}}}
	}
	return []check{
		{"rbac", func(ctx context.Context) finding { return checkRBAC(ctx, cfg) }},
		{"node", func(ctx context.Context) finding { return checkNode(ctx, cfg) }},
		{"kubelet-api", func(ctx context.Context) finding { return checkKubeletAPI(ctx, cfg) }},
	}
}

// get reads one Kubernetes object with a deadline.
func get[T any](ctx context.Context, method func(context.Context, string, metav1.GetOptions) (T, error), name string) (T, error) {
	return timed(ctx, func(ctx context.Context) (T, error) { return method(ctx, name, metav1.GetOptions{}) })
}

// kubeClusterID is empty if it cannot be read.
func kubeClusterID(ctx context.Context, cfg Config) string {
	if cfg.KubeErr != nil {
		return ""
	}
	namespace, err := get(ctx, cfg.Kube.CoreV1().Namespaces().Get, metav1.NamespaceSystem)
	if err != nil {
		return ""
	}
	return string(namespace.UID)
}

func checkNode(ctx context.Context, cfg Config) finding {
	switch node, err := get(ctx, cfg.Kube.CoreV1().Nodes().Get, cfg.Node.Name); {
	case apierrors.IsNotFound(err):
		return fail("%s is not registered", cfg.Node.Name).fixBy("start fargate-kubelet run and read its log, or check --node-name")
	case apierrors.IsForbidden(err):
		return warn("cannot read %s: get nodes is denied", cfg.Node.Name).fixBy("allow get on nodes to the kubeconfig's user")
	case err != nil:
		return fail("cannot read %s: %v", cfg.Node.Name, err).fixBy(reachFix)
	default:
		return judgeNode(node)
	}
}

func judgeNode(node *corev1.Node) finding {
	conditions := map[corev1.NodeConditionType]corev1.NodeCondition{}
	for _, c := range node.Status.Conditions {
		conditions[c.Type] = c
	}
	switch ready, events := conditions[corev1.NodeReady], conditions["EventPathBroken"]; {
	case ready.Status != corev1.ConditionTrue:
		return fail("%s is not Ready: %s", node.Name, ready.Message).fixBy("check that a replica runs and leads, and read its log")
	case events.Status == corev1.ConditionTrue:
		return fail("%s has EventPathBroken: %s", node.Name, events.Message).fixBy("mend the queue and rule lines above; if they are ok, read the node's log for SQS errors")
	case node.Spec.Unschedulable:
		return warn("%s is Ready, but cordoned", node.Name).fixBy("kubectl uncordon %s", node.Name)
	default:
		return ok("%s is Ready, and no event is overdue", node.Name)
	}
}
