package agents

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/discovery"
)

const (
	reasonNoServices    = "ServicesUnavailable"
	reasonStaleServices = "ServicesStale"
	// leastNewsCost is what a short message counts as, in bytes, since each costs a write.
	leastNewsCost = 1 << 10
)

// whyNoServices says why a pod that wants Services must start without them, or is empty. A problem means that the node cannot tell yet.
func (a *agent) whyNoServices(ctx context.Context, c *connection) (string, *task.Problem) {
	if !a.newestLink().Model.WantsServices() {
		return "", nil
	}
	if c.revision < channel.RevisionServices {
		return "the task's launcher is too old: " + updateLauncher, nil
	}
	err := a.pool.cfg.Directory.Await(ctx)
	if errors.Is(err, discovery.ErrDenied) {
		return discovery.ErrDenied.Error() + ": apply the current chart's RBAC, and replace the pod", nil
	} else if err != nil {
		return "", servicesUnread()
	}
	return "", nil
}

func servicesUnread() *task.Problem {
	return &task.Problem{Reason: task.ReasonConfigError, Message: "the node has not yet read the cluster's Services, EndpointSlices and Namespaces; its log says why"}
}

func (a *agent) warnOfNoServices(why string) {
	if why != "" {
		a.recordEvent(channel.Event{Warning: true, Reason: reasonNoServices,
			Message: "The cluster's names will not resolve in this pod, and it cannot call a Service, because " + why})
	}
}

// beginServices notes that the agent's pod has a Cluster.
func (a *agent) beginServices(c *connection) {
	if c.revision >= channel.RevisionServices && !c.hasCluster.Swap(true) {
		c.subscriber.Begin()
	}
}

// renewsWithServices keeps a container's next environment in line with the one that its pod was sent.
func (a *agent) renewsWithServices(c *connection) bool {
	return c.hasCluster.Load() || c.revision >= channel.RevisionServices && !a.newestLink().Model.WantsServices()
}

func (a *agent) announce() {
	if c, _ := a.current(); c != nil {
		a.warnOfLapse(c.subscriber.Lapse())
		a.sendDiscovery(c)
	}
}

func (a *agent) warnOfLapse(cause error) {
	var why string
	switch {
	case cause == nil || !a.limits.problems.Allow():
		return
	case errors.Is(cause, discovery.ErrDenied):
		why = discovery.ErrDenied.Error() + ": apply the current chart's RBAC"
	default:
		why = cause.Error() + ": turn Services on, or replace the pod"
	}
	a.recordEvent(channel.Event{Warning: true, Reason: reasonStaleServices,
		Message: "This pod keeps calling the endpoints that it last knew, and cannot look up other Services, because " + why})
}

// sendDiscovery reports whether the agent is now up to date. It needs no permit, and so waits
// for no other pod: what it sends is built once for all, and written without a copy.
func (a *agent) sendDiscovery(c *connection) bool {
	return c.subscriber.Tell(func() *corev1.Pod { return a.newestLink().Pod }, func(news discovery.News) error {
		if err := a.sendFrame(c, news.Frame); err != nil {
			return err
		}
		if news.Cut != "" && a.limits.cuts.Allow() {
			a.recordEvent(channel.Event{Warning: true, Reason: "TooManyEndpoints", Message: fmt.Sprintf(
				"Service %s has too many endpoints to send, so this pod uses only some of them; put a load balancer in front of it", news.Cut)})
		}
		return a.limits.news.WaitN(a.ctx, min(max(len(news.Frame), leastNewsCost), a.limits.news.Burst()))
	})
}
