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

	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

const (
	clusterCAConfigMap = "extension-apiserver-authentication"
	clientCAReadEvery  = time.Minute
	clientCARetryGap   = 2 * time.Second
)

// clientCA holds the authorities whose client certificates name a caller. Until it has
// any, no certificate does. It is a dynamiccertificates.CAContentProvider.
type clientCA struct {
	cfg    Config
	kube   kubernetes.Interface
	bundle atomic.Pointer[caBundle]
}

type caBundle struct {
	pem  []byte
	pool *x509.CertPool
}

func newClientCA(cfg Config, kube kubernetes.Interface) (*clientCA, error) {
	ca := &clientCA{cfg: cfg, kube: kube}
	if cfg.ClientCAFile != "" {
		if err := ca.load(context.Background()); err != nil {
			return nil, fmt.Errorf("--client-ca-file %s: %w", cfg.ClientCAFile, err)
		}
	}
	return ca, nil
}

func (c *clientCA) run(ctx context.Context) {
	for retry := clientCARetryGap; ; {
		gap := clientCAReadEvery
		if err := c.load(ctx); err != nil && ctx.Err() == nil {
			c.cfg.Log.Warn("cannot read the CA of the kubelet API's callers; check the RBAC, or --client-ca-file", "error", err)
			gap, retry = retry, min(2*retry, clientCAReadEvery)
		}
		if pause.For(ctx, gap) != nil {
			return
		}
	}
}

func (c *clientCA) load(ctx context.Context) error {
	pem, err := c.read(ctx)
	if err != nil {
		return err
	}
	pool, err := certutil.NewPoolFromBytes(pem)
	if err == nil {
		c.bundle.Store(&caBundle{pem, pool})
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
	case published.Data["client-ca-file"] != "":
		return []byte(published.Data["client-ca-file"]), nil
	case c.cfg.Kube.CAFile != "":
		// A cluster that takes no client certificates publishes none, yet its API server presents one.
		return os.ReadFile(c.cfg.Kube.CAFile)
	}
	return c.cfg.Kube.CAData, nil
}

func (c *clientCA) VerifyOptions() (x509.VerifyOptions, bool) {
	bundle := c.bundle.Load()
	if bundle == nil {
		return x509.VerifyOptions{}, false
	}
	return x509.VerifyOptions{Roots: bundle.pool, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}, true
}

func (c *clientCA) CurrentCABundleContent() []byte {
	if bundle := c.bundle.Load(); bundle != nil {
		return bundle.pem
	}
	return nil
}

func (*clientCA) Name() string { return "client-ca" }

// AddListener has nothing to do: the authenticator reads VerifyOptions on each call.
func (*clientCA) AddListener(dynamiccertificates.Listener) {}
