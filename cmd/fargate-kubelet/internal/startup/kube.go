package startup

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	kubeversion "k8s.io/apimachinery/pkg/version"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

// nodeExists also returns false if the API server refuses the question.
func (c *Checks) nodeExists(ctx context.Context) bool {
	_, err := awaitKube(ctx, c.Log, func(ctx context.Context) (*corev1.Node, error) {
		return c.Kube.CoreV1().Nodes().Get(ctx, c.NodeName, metav1.GetOptions{})
	})
	return err == nil
}

// Cluster identifies a Kubernetes cluster.
type Cluster struct {
	// ID is the UID of kube-system, which lasts as long as the cluster.
	ID string
	// Version is the API server's. The Node repeats it, so that it never holds up an upgrade.
	Version string
}

// awaitKube repeats a read for as long as the API server does not answer.
func awaitKube[T any](ctx context.Context, log *slog.Logger, read func(context.Context) (T, error)) (T, error) {
	for {
		try, cancel := context.WithTimeout(ctx, checkTimeout)
		result, err := read(try)
		cancel()
		if err == nil || infra.Permanent(err) || ctx.Err() != nil {
			return result, err
		}
		log.Warn("the API server does not answer; trying again", "error", err)
		if err := pause.For(ctx, kubeRetryGap); err != nil {
			return result, err
		}
	}
}

func (c *Checks) readCluster(ctx context.Context) (Cluster, error) {
	namespace, err := c.Kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return Cluster{}, fmt.Errorf("cannot read namespace kube-system, whose UID names the cluster: %w: check --kubeconfig and its RBAC", err)
	}
	body, err := c.Kube.Discovery().RESTClient().Get().AbsPath("/version").SetHeader("Accept", "application/json").DoRaw(ctx)
	if err != nil {
		return Cluster{}, fmt.Errorf("cannot read the API server's version: %w", err)
	}
	var info kubeversion.Info
	if err := json.Unmarshal(body, &info); err != nil {
		return Cluster{}, fmt.Errorf("cannot read the API server's version: %w", err)
	}
	if parsed, err := utilversion.ParseGeneric(info.GitVersion); err == nil {
		info.GitVersion = "v" + parsed.String()
	}
	return Cluster{string(namespace.UID), info.GitVersion}, nil
}
