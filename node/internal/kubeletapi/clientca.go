package kubeletapi

import (
	"context"
	"crypto/x509"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/kubernetes"
)

// The API server publishes its client CA under this key of this ConfigMap in kube-system.
const (
	clusterCAConfigMap = "extension-apiserver-authentication"
	clusterCAKey       = "client-ca-file"
)

// clientCA is the authority that must have signed a caller's certificate. Run keeps it up to date.
type clientCA interface {
	dynamiccertificates.CAContentProvider
	dynamiccertificates.ControllerRunner
}

func newClientCA(cfg Config, kube kubernetes.Interface) (clientCA, error) {
	if cfg.ClientCAFile != "" {
		file, err := dynamiccertificates.NewDynamicCAContentFromFile("client-ca", cfg.ClientCAFile)
		if err != nil {
			return nil, fmt.Errorf("--client-ca-file %s: %w", cfg.ClientCAFile, err)
		}
		return file, nil
	}
	published, err := dynamiccertificates.NewDynamicCAFromConfigMapController("client-ca", metav1.NamespaceSystem, clusterCAConfigMap, clusterCAKey, kube)
	return &clusterCA{clientCA: published, cfg: cfg, kube: kube}, err
}

// clusterCA is the CA that the cluster publishes. A cluster that takes no client certificates
// publishes none, yet its API server presents one, so there the kubeconfig's CA stands in.
type clusterCA struct {
	clientCA
	cfg  Config
	kube kubernetes.Interface
	// fallback is nil unless the ConfigMap was read and has no CA. Neither
	// an outage nor a missing permission is a reason to trust another.
	fallback atomic.Pointer[dynamiccertificates.CAContentProvider]
}

func (c *clusterCA) VerifyOptions() (x509.VerifyOptions, bool) {
	if fallback := c.fallback.Load(); fallback != nil {
		return (*fallback).VerifyOptions()
	}
	return c.clientCA.VerifyOptions()
}

// Run polls until the cluster publishes a CA, and then leaves it to the library's watch.
func (c *clusterCA) Run(ctx context.Context, workers int) {
	delay := wait.Backoff{Duration: 2 * time.Second, Factor: 2, Cap: time.Minute, Steps: math.MaxInt}.DelayFunc()
	if delay.Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		published, err := c.check(ctx)
		if err != nil && ctx.Err() == nil {
			c.cfg.Log.Warn("cannot read the CA of the kubelet API's callers; check the RBAC, or --client-ca-file", "error", err)
		}
		return published, nil
	}) == nil {
		c.fallback.Store(nil)
		c.clientCA.Run(ctx, workers)
	}
}

// check reports whether the cluster publishes a CA, and loads the fallback if it does not.
func (c *clusterCA) check(ctx context.Context) (published bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	configMap, err := c.kube.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, clusterCAConfigMap, metav1.GetOptions{})
	if err != nil || configMap.Data[clusterCAKey] != "" {
		return err == nil, err
	}
	pem := c.cfg.Kube.CAData
	if c.cfg.Kube.CAFile != "" {
		if pem, err = os.ReadFile(c.cfg.Kube.CAFile); err != nil {
			return false, err
		}
	}
	fallback, err := dynamiccertificates.NewStaticCAContent("kubeconfig", pem)
	if err == nil {
		c.fallback.Store(&fallback)
	}
	return false, err
}
