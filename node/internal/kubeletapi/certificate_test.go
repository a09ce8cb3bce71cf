package kubeletapi

import (
	"context"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
)

func (c cluster) testCertificateFiles(t *testing.T) {
	var expiry atomic.Int64
	var log logged
	ca, cfg, dir := newAuthority(), c.config("files"), t.TempDir()
	cfg.CertFile, cfg.KeyFile, cfg.ClientCAFile = filepath.Join(dir, "crt"), filepath.Join(dir, "key"), c.CAFile()
	cfg.ReportExpiry = func(at float64) { expiry.Store(int64(at)) }
	cfg.Log = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelWarn}))
	address := serve(t, must(New(cfg)))
	write := func(path string, content []byte) {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	serves := func(name string) bool {
		certificate := ca.served(address)
		return certificate != nil && certificate.Subject.CommonName == name && certificate.NotAfter.Unix() == expiry.Load()
	}
	eventually(t, "a warning of the missing files", func() bool { return log.has("no such file") })

	cert, key := ca.issue("first")
	write(cfg.CertFile, cert)
	write(cfg.KeyFile, key)
	eventually(t, "the first certificate", func() bool { return serves("first") })

	cert, key = ca.issue("second")
	write(cfg.CertFile, cert)
	eventually(t, "a warning of the half-written pair", func() bool { return log.has("does not match") })
	if !serves("first") {
		t.Error("a half-written pair displaced the good one")
	}
	write(cfg.KeyFile, key)
	eventually(t, "the second certificate", func() bool { return serves("second") })

	// As certbot does, point symlinks at each new pair, and keep the old files.
	for _, name := range []string{"third", "fourth"} {
		cert, key = ca.issue(name)
		repoint(t, cfg.CertFile, cert)
		repoint(t, cfg.KeyFile, key)
		eventually(t, "the "+name+" certificate", func() bool { return serves(name) })
	}
}

// repoint makes path a symlink to a new file with the content.
func repoint(t *testing.T, path string, content []byte) {
	t.Helper()
	target := filepath.Join(t.TempDir(), "target")
	if err := errors.Join(os.WriteFile(target, content, 0o600), os.Symlink(target, path+".new"), os.Rename(path+".new", path)); err != nil {
		t.Fatal(err)
	}
}

func (c cluster) requesting(nodeName string) Config {
	cfg := c.config(nodeName)
	cfg.CertFile, cfg.KeyFile, cfg.Signer, cfg.Approve = "", "", "example.com/"+nodeName, true
	return cfg
}

func (c cluster) testRequestedCertificate(t *testing.T) {
	ca, cfg := newAuthority(), c.requesting("requester")
	address := serve(t, must(New(cfg)))
	requests := c.Client().CertificatesV1().CertificateSigningRequests()
	filed := func() []certificatesv1.CertificateSigningRequest {
		return must(requests.List(t.Context(), metav1.ListOptions{FieldSelector: "spec.signerName=" + cfg.Signer})).Items
	}
	signNext := func(life time.Duration) (key string) {
		eventually(t, "an approved request", func() bool {
			for _, r := range filed() {
				if len(r.Status.Conditions) == 1 && r.Status.Conditions[0].Type == certificatesv1.CertificateApproved && r.Status.Certificate == nil {
					block, _ := pem.Decode(r.Spec.Request)
					asked := must(x509.ParseCertificateRequest(block.Bytes))
					r.Status.Certificate, key = ca.sign(asked.Subject, asked.IPAddresses, asked.PublicKey, life), string(asked.RawSubjectPublicKeyInfo)
					must(requests.UpdateStatus(t.Context(), &r, metav1.UpdateOptions{}))
				}
			}
			return key != ""
		})
		eventually(t, "its certificate to be served", func() bool {
			certificate := ca.served(address)
			return certificate != nil && string(certificate.RawSubjectPublicKeyInfo) == key && certificate.Subject.CommonName == "system:node:requester"
		})
		return key
	}
	if first, second := signNext(8*time.Second), signNext(time.Hour); first == second {
		t.Error("the renewal kept the key")
	}
	if n := len(filed()); n != 2 {
		t.Errorf("%d requests were filed for two certificates", n)
	}
}

func (c cluster) testForeignRequest(t *testing.T) {
	r := must(newRequestedCertificate(c.requesting("forestalled"), c.Client()))
	requestFor := func(key any) *certificatesv1.CertificateSigningRequest {
		return &certificatesv1.CertificateSigningRequest{ObjectMeta: metav1.ObjectMeta{Name: r.requestName}, Spec: certificatesv1.CertificateSigningRequestSpec{
			Request: must(certutil.MakeCSR(key, &pkix.Name{CommonName: "any"}, nil, nil)), SignerName: r.cfg.Signer,
			Usages: []certificatesv1.KeyUsage{certificatesv1.UsageServerAuth},
		}}
	}
	requests := c.Client().CertificatesV1().CertificateSigningRequests()
	file := func(ctx context.Context) (*certificatesv1.CertificateSigningRequest, error) {
		return newRequestClient(c.Client(), r).Create(ctx, requestFor(must(r.pendingKey())), metav1.CreateOptions{})
	}
	must(r.pendingKey())
	foreign := must(requests.Create(t.Context(), requestFor(newKey()), metav1.CreateOptions{}))
	if _, err := file(t.Context()); err == nil || len(must(requests.Get(t.Context(), foreign.Name, metav1.GetOptions{})).Status.Conditions) > 0 {
		t.Fatalf("another key's request was taken for the node's: %v", err)
	}
	if own, again := must(file(t.Context())), must(file(t.Context())); own.UID == foreign.UID || own.UID != again.UID {
		t.Errorf("the next tries filed %s and %s, want one new request", own.Name, again.Name)
	}
}
