// Package fence stops a deposed leader's calls. Cancelling a context is not
// enough: a process that was paused runs on for a while before it notices.
package fence

import "context"

// LeaseName names the Lease, in kube-node-lease, that a node's leader holds.
func LeaseName(nodeName string) string { return "fargate-kubelet-leader-" + nodeName }

type key struct{}

// With returns a context whose calls are allowed only while check returns nil.
func With(ctx context.Context, check func() error) context.Context {
	return context.WithValue(ctx, key{}, check)
}

// Check is called by every client just before it sends a request.
func Check(ctx context.Context) error {
	if check, ok := ctx.Value(key{}).(func() error); ok {
		return check()
	}
	return nil
}
