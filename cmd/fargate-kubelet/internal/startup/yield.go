package startup

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/fence"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

const (
	// headStart is how long a lease that nobody renews is left to the replicas that work.
	// The election then adds its own wait for a dead holder's lease to expire.
	headStart     = 5 * time.Second
	leaseCheckGap = 500 * time.Millisecond
)

// YieldWhileRefused keeps a replica that AWS refuses out of the election while another one leads.
func (c *Checks) YieldWhileRefused(ctx context.Context, identity string) {
	if c.AWSFault() == nil {
		return
	}
	c.Log.Info("waiting to lead only if no other replica does")
	var version string
	var seenAt time.Time
	for ; c.AWSFault() != nil && ctx.Err() == nil; _ = pause.For(ctx, leaseCheckGap) {
		lease, err := c.Kube.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, fence.LeaseName(c.NodeName), metav1.GetOptions{})
		switch {
		case apierrors.IsNotFound(err), err == nil && ptr.Deref(lease.Spec.HolderIdentity, "") == identity:
			return
		case err != nil:
		case lease.ResourceVersion != version:
			version, seenAt = lease.ResourceVersion, time.Now()
		case time.Since(seenAt) > headStart:
			return
		}
	}
}
