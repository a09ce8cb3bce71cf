package controlplane

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/network"
)

type keyPair struct {
	cert            *x509.Certificate
	key             *ecdsa.PrivateKey
	certPEM, keyPEM []byte
}

// issue signs template with ca, or with its own key when ca is nil.
func issue(template *x509.Certificate, ca *keyPair) (*keyPair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.NotBefore = time.Now().Add(-time.Hour)
	template.NotAfter = time.Now().AddDate(1, 0, 0)
	template.KeyUsage |= x509.KeyUsageDigitalSignature
	if ca == nil {
		ca = &keyPair{cert: template, key: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.cert, &key.PublicKey, ca.key)
	if err != nil {
		return nil, err
	}
	pair := &keyPair{key: key, certPEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})}
	if pair.cert, err = x509.ParseCertificate(der); err != nil {
		return nil, err
	}
	pair.keyPEM, err = keyutil.MarshalPrivateKeyToPEM(key)
	return pair, err
}

func clientTemplate(user string, groups ...string) *x509.Certificate {
	return &x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
}

// writePKI makes the cluster's one CA and the certificates that it signs.
func (c *ControlPlane) writePKI() (err error) {
	c.ca, err = issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "fargate-sandbox"},
		IsCA:    true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return err
	}
	pairs := map[string]*keyPair{"ca": c.ca}
	for name, template := range map[string]*x509.Certificate{
		"apiserver": {
			Subject:     pkix.Name{CommonName: "kube-apiserver"},
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
			DNSNames:    []string{"localhost", "kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"},
			IPAddresses: []net.IP{net.ParseIP(loopback), net.ParseIP(serviceIP), net.ParseIP(network.Gateway)},
		},
		"kubelet": {
			Subject:     pkix.Name{CommonName: "kubelet"},
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
			IPAddresses: []net.IP{net.ParseIP(loopback)},
		},
		"kubelet-client":  clientTemplate("kube-apiserver-kubelet-client", "system:masters"),
		"service-account": {Subject: pkix.Name{CommonName: "service-account"}},
	} {
		if pairs[name], err = issue(template, c.ca); err != nil {
			return fmt.Errorf("issue the %s certificate: %w", name, err)
		}
	}
	for name, pair := range pairs {
		for suffix, data := range map[string][]byte{".crt": pair.certPEM, ".key": pair.keyPEM} {
			if err := os.WriteFile(c.path(name+suffix), data, 0o600); err != nil {
				return err
			}
		}
	}
	return nil
}

// KubeletKeyPair is the paths of a serving certificate for loopback, which the API server trusts.
func (c *ControlPlane) KubeletKeyPair() (certFile, keyFile string) {
	return c.path("kubelet.crt"), c.path("kubelet.key")
}

// WriteKubeconfig writes a self-contained kubeconfig for a user, who may do
// what RBAC grants. The file appears whole or not at all.
func (c *ControlPlane) WriteKubeconfig(path, user string, groups ...string) error {
	return c.WriteKubeconfigVia(c.apiAddress, path, user, groups...)
}

// APIAddress is the API server's host:port.
func (c *ControlPlane) APIAddress() string { return c.apiAddress }

// WriteKubeconfigVia is WriteKubeconfig for an address that forwards to the API server.
func (c *ControlPlane) WriteKubeconfigVia(address, path, user string, groups ...string) error {
	pair, err := issue(clientTemplate(user, groups...), c.ca)
	if err != nil {
		return err
	}
	const name = "fargate-sandbox"
	partial := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".partial")
	if err := clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + address, CertificateAuthorityData: c.ca.certPEM}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {ClientCertificateData: pair.certPEM, ClientKeyData: pair.keyPEM}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: user}},
		CurrentContext: name,
	}, partial); err != nil {
		return err
	}
	return os.Rename(partial, path)
}
