package kubeletapi

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	certificatesclient "k8s.io/client-go/kubernetes/typed/certificates/v1"
	"k8s.io/client-go/util/certificate"
)

// requestedCertificate has client-go's manager obtain and renew the certificate. The key never leaves memory.
//
// By itself the manager files a new request at each try. Here the key is kept until it has a
// certificate, and the request is named after the key, so that every try finds the same request.
type requestedCertificate struct {
	cfg     Config
	manager certificate.Manager
	// Only the manager's goroutine uses these.
	key         *ecdsa.PrivateKey
	requestName string
}

func newRequestedCertificate(cfg Config, kube kubernetes.Interface) (_ *requestedCertificate, err error) {
	r := &requestedCertificate{cfg: cfg}
	r.manager, err = certificate.NewManager(&certificate.Config{
		ClientsetFn: func(*tls.Certificate) (kubernetes.Interface, error) { return newRequestClient(kube, r), nil },
		// The kubelet-serving signer takes no other subject.
		Template: &x509.CertificateRequest{
			Subject:     pkix.Name{CommonName: "system:node:" + cfg.NodeName, Organization: []string{"system:nodes"}},
			IPAddresses: []net.IP{cfg.IP},
		},
		// An ECDSA key needs no key encipherment, but EKS documents its signer with all three.
		Usages:     []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageKeyEncipherment, certificatesv1.UsageServerAuth},
		SignerName: cfg.Signer, GenerateKey: r.pendingKey, CertificateStore: r,
	})
	return r, err
}

func (r *requestedCertificate) run(ctx context.Context) {
	r.manager.Start()
	<-ctx.Done()
	r.manager.Stop()
}

func (r *requestedCertificate) current() *tls.Certificate { return r.manager.Current() }

func (r *requestedCertificate) pendingKey() (crypto.Signer, error) {
	if r.key == nil {
		key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
		if err != nil {
			return nil, err
		}
		public, err := key.PublicKey.Bytes()
		if err != nil {
			return nil, err
		}
		digest := sha256.Sum256(public)
		r.key, r.requestName = key, fmt.Sprintf("%s-%x", r.cfg.NodeName, digest[:8])
	}
	return r.key, nil
}

// Current implements certificate.Store. A new process has no certificate.
func (*requestedCertificate) Current() (*tls.Certificate, error) {
	return nil, new(certificate.NoCertKeyError("none has been issued"))
}

// Update implements certificate.Store. It takes an issued certificate.
func (r *requestedCertificate) Update(certPEM, keyPEM []byte) (*tls.Certificate, error) {
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	// The manager would replace such a certificate at once, and so file a request a second.
	if pair.Leaf.VerifyHostname(r.cfg.IP.String()) != nil || time.Now().After(pair.Leaf.NotAfter) {
		return nil, errors.New("the signer issued a certificate that has expired or lacks the node's address")
	}
	r.key = nil
	return &pair, nil
}

// requestClient is a clientset, its certificates group and that group's client of requests,
// all in one, so that the manager reaches the Create below in place of the client's own.
type requestClient struct {
	kubernetes.Interface
	certificatesclient.CertificatesV1Interface
	certificatesclient.CertificateSigningRequestInterface
	owner *requestedCertificate
}

func newRequestClient(kube kubernetes.Interface, owner *requestedCertificate) requestClient {
	return requestClient{kube, kube.CertificatesV1(), kube.CertificatesV1().CertificateSigningRequests(), owner}
}

func (c requestClient) CertificatesV1() certificatesclient.CertificatesV1Interface { return c }

func (c requestClient) CertificateSigningRequests() certificatesclient.CertificateSigningRequestInterface {
	return c
}

// Create files the pending key's request unless it is there, and approves it if the node may.
func (c requestClient) Create(ctx context.Context, request *certificatesv1.CertificateSigningRequest, options metav1.CreateOptions) (*certificatesv1.CertificateSigningRequest, error) {
	cfg := c.owner.cfg
	request.ObjectMeta = metav1.ObjectMeta{Name: c.owner.requestName, Labels: map[string]string{corev1.LabelHostname: cfg.NodeName}}
	filed, err := c.CertificateSigningRequestInterface.Create(ctx, request, options)
	if apierrors.IsAlreadyExists(err) {
		if filed, err = c.Get(ctx, request.Name, metav1.GetOptions{}); err == nil && !signedBy(filed.Spec.Request, c.owner.key) {
			// Approving it would hand a certificate to whoever filed it.
			c.owner.key = nil
			return nil, fmt.Errorf("request %s is for another key", request.Name)
		}
	}
	if err != nil || !cfg.Approve || len(filed.Status.Conditions) > 0 {
		return filed, err
	}
	filed.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{
		Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue,
		Reason: "SelfApproved", Message: "Approved by the node, which runs with --approve-certificate",
	}}
	return c.UpdateApproval(ctx, filed.Name, filed, metav1.UpdateOptions{})
}

func signedBy(requestPEM []byte, key *ecdsa.PrivateKey) bool {
	block, _ := pem.Decode(requestPEM)
	if block == nil {
		return false
	}
	request, err := x509.ParseCertificateRequest(block.Bytes)
	return err == nil && key.PublicKey.Equal(request.PublicKey) && request.CheckSignature() == nil
}
