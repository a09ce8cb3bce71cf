package vk

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

const (
	taintCallTimeout = 10 * time.Second
	// taintDeniedGap is long, since a denial lasts until someone fixes the RBAC, and each try is logged.
	taintDeniedGap = 30 * time.Second
)

// keepTaint puts the taint back when it is removed, since any pod could then be scheduled here.
// A Node that another provider registered without the taint is not given it, since its pods may not tolerate it.
func (r *registration) keepTaint(ctx context.Context) {
	own := nodeObject(r.cfg).Spec
	taint, hadTaint := own.Taints[0], false
	for gap := time.Duration(0); pause.For(ctx, gap) == nil; {
		gap = nodeCheckEvery
		live := r.live()
		if live == nil {
			continue
		}
		if i := slices.IndexFunc(live.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }); i >= 0 {
			taint, hadTaint = live.Spec.Taints[i], true
			continue
		}
		if !hadTaint && live.Spec.ProviderID != own.ProviderID {
			continue
		}
		switch err := r.addTaint(ctx, live, taint); {
		case err == nil:
			r.cfg.Log.Warn("the Node's taint was removed; put it back", "taint", taint.ToString())
		case ctx.Err() == nil && !infra.Outdated(err):
			r.cfg.Log.Error("the Node has lost its taint, so any pod can be scheduled to it; the node needs patch on its Node to put it back", "error", err)
			if infra.Permanent(err) {
				gap = taintDeniedGap
			}
		}
	}
}

// addTaint names the version that it read, because a patch replaces the whole list.
func (r *registration) addTaint(ctx context.Context, live *corev1.Node, taint corev1.Taint) error {
	patch, err := json.Marshal(map[string]any{
		"metadata": map[string]any{"resourceVersion": live.ResourceVersion},
		"spec":     map[string]any{"taints": append(slices.Clone(live.Spec.Taints), taint)},
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, taintCallTimeout)
	defer cancel()
	_, err = r.cfg.Kube.CoreV1().Nodes().Patch(ctx, live.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
