package kubeletapi

import (
	"context"
	"crypto/tls"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
)

const (
	certificateCheckEvery = time.Second
	// A certificate request is normally signed within a second or two.
	firstCertificateWarning = 30 * time.Second
	certificateWarningGap   = 10 * time.Minute
)

type certificateSource interface {
	run(ctx context.Context)
	// current is nil while there is no certificate.
	current() *tls.Certificate
}

// currentCertificate is nil unless there is one that has not expired.
func (s *Server) currentCertificate() *tls.Certificate {
	if certificate := s.certificate.current(); certificate != nil && time.Now().Before(certificate.Leaf.NotAfter) {
		return certificate
	}
	return nil
}

// watchCertificate keeps the expiry metric current, and logs each new certificate and the lack of one.
func (s *Server) watchCertificate(ctx context.Context) {
	var last *tls.Certificate
	warnAt := time.Now().Add(firstCertificateWarning)
	wait.UntilWithContext(ctx, func(context.Context) {
		certificate := s.currentCertificate()
		if certificate == nil {
			s.cfg.ReportExpiry(0)
			if time.Now().After(warnAt) {
				warnAt = time.Now().Add(certificateWarningGap)
				s.cfg.Log.Warn("no serving certificate, so kubectl logs, exec, port-forward and top fail; run 'fargate-kubelet doctor'")
			}
			return
		}
		s.cfg.ReportExpiry(float64(certificate.Leaf.NotAfter.Unix()))
		if last == nil || !last.Leaf.Equal(certificate.Leaf) {
			s.cfg.Log.Info("serving the kubelet API with a new certificate", "expires", certificate.Leaf.NotAfter)
		}
		last = certificate
	}, certificateCheckEvery)
}

// certificateFiles follows a pair of files. It keeps the last good pair while they are half written.
type certificateFiles struct {
	cfg         Config
	files       *dynamiccertificates.DynamicCertKeyPairContent
	certificate atomic.Pointer[tls.Certificate]
}

func (f *certificateFiles) current() *tls.Certificate { return f.certificate.Load() }

// run waits for a first good pair, which the library needs before it can watch the files.
func (f *certificateFiles) run(ctx context.Context) {
	var lastFault string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var err error
		if f.files, err = dynamiccertificates.NewDynamicServingContentFromFiles("serving-cert", f.cfg.CertFile, f.cfg.KeyFile); err == nil {
			f.files.AddListener(f)
			f.Enqueue()
			f.files.Run(ctx, 1)
		} else if err.Error() != lastFault {
			lastFault = err.Error()
			f.cfg.Log.Warn("cannot load --tls-cert-file and --tls-key-file", "error", err)
		}
	}, certificateCheckEvery)
}

// Enqueue is how the library announces a new pair.
func (f *certificateFiles) Enqueue() {
	if certificate, err := tls.X509KeyPair(f.files.CurrentCertKeyContent()); err == nil {
		f.certificate.Store(&certificate)
	}
}
