package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"
	"k8s.io/client-go/util/retry"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

const (
	drainRoundGap  = 2 * time.Second
	drainWorkers   = 16
	drainPodsNamed = 5
)

// drainer empties a Node. It needs nothing of AWS: the node removes a pod only once its task has stopped.
type drainer struct {
	kube            kubernetes.Interface
	out             io.Writer
	nodeName, owner string
}

func drainCommand() *cobra.Command {
	var (
		d          drainer
		kubeconfig string
		timeout    time.Duration
	)
	cmd := &cobra.Command{
		Use:   "drain --node-name NAME",
		Short: "Delete a Node's pods, and wait until their tasks have stopped",
		Long: "Cordon a Node, delete its pods, and wait until their tasks have stopped.\n\n" +
			"The node must be running. Pods get their grace periods; disruption budgets are not consulted.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// An empty name would select every pod that is not yet scheduled.
			if d.nodeName = strings.TrimSpace(d.nodeName); d.nodeName == "" {
				return errors.New("give --node-name: the Node whose pods are to be deleted")
			}
			if timeout < time.Second {
				return fmt.Errorf("--timeout is %s: give at least 1s", timeout)
			}
			config, err := infra.KubeConfig(kubeconfig)
			if err != nil {
				return err
			}
			if d.kube, err = kubernetes.NewForConfig(config); err != nil {
				return fmt.Errorf("cannot use the kubeconfig: %w", err)
			}
			d.out = cmd.OutOrStdout()
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			return d.drain(ctx)
		},
	}
	f := cmd.Flags()
	f.StringVar(&d.nodeName, "node-name", "", "name of the Node (required)")
	f.StringVar(&kubeconfig, "kubeconfig", "", "kubeconfig file (default: KUBECONFIG, the pod's service account, ~/.kube/config)")
	f.DurationVar(&timeout, "timeout", 270*time.Second, "how long to wait for the pods")
	f.StringVar(&d.owner, "remove-with-cluster-role", "", "`name` of a ClusterRole whose deletion is to remove the drained Node too")
	return cmd
}

func (d *drainer) drain(ctx context.Context) error {
	var (
		left     []*corev1.Pod
		fault    error
		wasEmpty bool
	)
	for {
		pods, err := d.round(ctx)
		// The scheduler may bind a pod just after the cordon, so the Node must be empty twice.
		empty := err == nil && len(pods) == 0
		if empty && wasEmpty {
			if err = d.handOver(ctx); err == nil {
				_, _ = fmt.Fprintf(d.out, "node %s is drained\n", d.nodeName)
				return nil
			}
		}
		wasEmpty = empty
		switch {
		case err == nil:
			if len(pods) != len(left) {
				_, _ = fmt.Fprintf(d.out, "pods left: %d\n", len(pods))
			}
			left, fault = pods, nil
		case apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) || errors.Is(err, errNotVirtual):
			return fmt.Errorf("cannot drain node %s: %w", d.nodeName, err)
		case ctx.Err() == nil:
			fault = err
		}
		if err := pause.For(ctx, drainRoundGap); err != nil {
			if len(left) == 0 || fault != nil {
				return fmt.Errorf("cannot drain node %s: %w", d.nodeName, cmp.Or(fault, err))
			}
			return fmt.Errorf("node %s still has %s, whose tasks may be running: check that the node runs and that no controller puts pods back on it, "+
				"then try again; `kubectl uncordon %[1]s` puts it back to work", d.nodeName, namePods(left))
		}
	}
}

// round cordons the Node, which may have been registered anew, and deletes the pods that it returns.
func (d *drainer) round(ctx context.Context) ([]*corev1.Pod, error) {
	if err := d.changeNode(ctx, func(node *corev1.Node) bool {
		changed := !node.Spec.Unschedulable
		node.Spec.Unschedulable = true
		return changed
	}); err != nil {
		return nil, err
	}
	var pods []*corev1.Pod
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return d.kube.CoreV1().Pods(metav1.NamespaceAll).List(ctx, options)
	})
	onNode := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", d.nodeName).String()}
	if err := pages.EachListItem(ctx, onNode, func(object runtime.Object) error {
		if pod := object.(*corev1.Pod); holdsUpDrain(pod) {
			pods = append(pods, pod)
		}
		return nil
	}); err != nil {
		return nil, err
	}
	var group errgroup.Group
	group.SetLimit(drainWorkers)
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil {
			continue
		}
		group.Go(func() error {
			options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
			if grace := pod.Spec.TerminationGracePeriodSeconds; grace != nil && *grace == 0 {
				// With none, the pod would be gone before its task.
				options.GracePeriodSeconds = new(int64(1))
			}
			if err := d.kube.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, options); !infra.Outdated(err) {
				return err
			}
			return nil
		})
	}
	return pods, group.Wait()
}

func holdsUpDrain(pod *corev1.Pod) bool {
	if grace := pod.DeletionGracePeriodSeconds; grace != nil && *grace == 0 {
		// The node has let it go, and only finalizers hold it.
		return false
	}
	// A DaemonSet's pod is never launched, and would come back in spite of the cordon.
	owner := metav1.GetControllerOf(pod)
	return owner == nil || owner.Kind != "DaemonSet" || pod.Status.Phase != corev1.PodPending
}

// handOver leaves the Node's removal to the garbage collector. Deleted now, it would be
// registered again; once the node's ClusterRole is gone, it cannot be.
func (d *drainer) handOver(ctx context.Context) error {
	if d.owner == "" {
		return nil
	}
	role, err := d.kube.RbacV1().ClusterRoles().Get(ctx, d.owner, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, _ = fmt.Fprintf(d.out, "there is no ClusterRole %s: delete the Node yourself\n", d.owner)
		return nil
	} else if err != nil {
		return err
	}
	return d.changeNode(ctx, func(node *corev1.Node) bool {
		if slices.ContainsFunc(node.OwnerReferences, func(o metav1.OwnerReference) bool { return o.UID == role.UID }) {
			return false
		}
		node.OwnerReferences = append(node.OwnerReferences,
			metav1.OwnerReference{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRole", Name: role.Name, UID: role.UID})
		return true
	})
}

// changeNode stores a change, if there is one. A missing Node is no fault: the node may never have started.
func (d *drainer) changeNode(ctx context.Context, change func(*corev1.Node) bool) error {
	nodes := d.kube.CoreV1().Nodes()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := nodes.Get(ctx, d.nodeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if node.Labels["type"] != "virtual-kubelet" {
			return errNotVirtual
		}
		if change(node) {
			_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
		}
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

var errNotVirtual = errors.New("it is not a virtual node: check --node-name")

func namePods(pods []*corev1.Pod) string {
	var names []string
	for _, pod := range pods[:min(len(pods), drainPodsNamed)] {
		names = append(names, pod.Namespace+"/"+pod.Name)
	}
	if more := len(pods) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(names, ", ")
}
