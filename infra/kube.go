package infra

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fargate-kubelet/fargate-kubelet/internal/fence"
)

const (
	kubeTimeout = 30 * time.Second
	// Workers bound the load and the API server has its own flow control, so
	// the client's limit only stops a runaway loop.
	kubeQPS = 5000
)

// KubeConfig reads the given kubeconfig; without one, KUBECONFIG, then the
// pod's service account, then ~/.kube/config. Clients made from the result obey
// the leader's fence, and every request but a watch has a deadline.
func KubeConfig(kubeconfigPath string) (*rest.Config, error) {
	cfg, err := loadKubeConfig(kubeconfigPath)
	if err != nil {
		return nil, err
	}
	cfg.ContentType = runtime.ContentTypeProtobuf
	cfg.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	cfg.QPS, cfg.Burst = kubeQPS, 2*kubeQPS
	cfg.UserAgent = userAgent
	cfg.Wrap(func(next http.RoundTripper) http.RoundTripper { return guardedTransport{next} })
	return cfg, nil
}

func loadKubeConfig(path string) (*rest.Config, error) {
	if path == "" && os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		cfg, err := rest.InClusterConfig()
		if err == nil {
			return cfg, nil
		}
		if !errors.Is(err, rest.ErrNotInCluster) {
			return nil, fmt.Errorf("read the pod's service account (mount its token, or give --kubeconfig): %w", err)
		}
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
	rules.MigrationRules = nil
	// The file is loaded in two steps, or an empty file would fall back to the pod's own cluster.
	file, err := rules.Load()
	if err != nil {
		return nil, fmt.Errorf("read the kubeconfig (check --kubeconfig and KUBECONFIG): %w", err)
	}
	cfg, err := clientcmd.NewNonInteractiveClientConfig(*file, "", &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, fmt.Errorf("no Kubernetes cluster is set in %q: give --kubeconfig, set KUBECONFIG, or run in a pod", rules.GetLoadingPrecedence())
	}
	if err != nil {
		return nil, fmt.Errorf("use the kubeconfig (check --kubeconfig and KUBECONFIG): %w", err)
	}
	return cfg, nil
}

// guardedTransport stands in for rest.Config.Timeout, which would cut watches too.
type guardedTransport struct{ next http.RoundTripper }

func (t guardedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := fence.Check(req.Context()); err != nil {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		return nil, fencedError{err}
	}
	if _, bounded := req.Context().Deadline(); bounded || isWatch(req) {
		return t.next.RoundTrip(req)
	}
	ctx, cancel := context.WithTimeout(req.Context(), kubeTimeout)
	resp, err := t.next.RoundTrip(req.WithContext(ctx))
	if err != nil {
		cancel()
		return nil, err
	}
	resp.Body = cancelOnClose{resp.Body, cancel}
	return resp, nil
}

// WrappedRoundTripper lets client-go reach the transport to close idle connections.
func (t guardedTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func isWatch(req *http.Request) bool {
	watch, _ := strconv.ParseBool(req.URL.Query().Get("watch"))
	return watch
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}
