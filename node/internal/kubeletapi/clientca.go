package kubeletapi

import (
	"context"
	"crypto/x509"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/kubernetes"
	certutil "k8s.io/client-go/util/cert"
)

const (
	// The API server publishes its client CA under this key of this ConfigMap in kube-system.
	clusterCAConfigMap = "extension-apiserver-authentication"
	clusterCAKey       = "client-ca-file"

	clientCAReadEvery = 5 * time.Second
)

// clientCA is the authority that must have signed a caller's certificate. Until one is loaded, no certificate is accepted.
type clientCA struct {
	// An empty provider supplies the methods that the authenticator does not call.
	dynamiccertificates.CAContentProvider
	cfg   Config
	kube  kubernetes.Interface
	roots atomic.Pointer[x509.CertPool]
}

func newClientCA(cfg Config, kube kubernetes.Interface) (*clientCA, error) {
	ca := &clientCA{CAContentProvider: dynamiccertificates.NewUnionCAContentProvider(), cfg: cfg, kube: kube}
	if cfg.ClientCAFile != "" {
		if err := ca.load(context.Background()); err != nil {
			return nil, fmt.Errorf("--client-ca-file %s: %w", cfg.ClientCAFile, err)
		}
	}
	return ca, nil
}

// VerifyOptions is how the authenticator gets the CA, on each call.
func (c *clientCA) VerifyOptions() (x509.VerifyOptions, bool) {
	roots := c.roots.Load()
	return x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, roots != nil
}

func (c *clientCA) run(ctx context.Context) {
	keepLoading(ctx, clientCAReadEvery, c.cfg.Log, "cannot read the CA of the kubelet API's callers; check the RBAC, or --client-ca-file", c.load)
}

func (c *clientCA) load(ctx context.Context) error {
	pem, err := c.read(ctx)
	if err != nil {
		return err
	}
	roots, err := certutil.NewPoolFromBytes(pem)
	if err == nil {
		c.roots.Store(roots)
	}
	return err
}

func (c *clientCA) read(ctx context.Context) ([]byte, error) {
	if c.cfg.ClientCAFile != "" {
		return os.ReadFile(c.cfg.ClientCAFile)
	}
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	published, err := c.kube.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, clusterCAConfigMap, metav1.GetOptions{})
	switch {
	case err != nil:
		// Neither an outage nor a missing permission is a reason to trust another CA.
		return nil, err
	case published.Data[clusterCAKey] != "":
		return []byte(published.Data[clusterCAKey]), nil
	case c.cfg.Kube.CAFile != "":
		// A cluster that takes no client certificates publishes no CA, yet its API server presents one. The kubeconfig's stands in.
		return os.ReadFile(c.cfg.Kube.CAFile)
	}
	return c.cfg.Kube.CAData, nil
}
