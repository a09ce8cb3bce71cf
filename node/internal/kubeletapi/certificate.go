package kubeletapi

import (
	"context"
	"crypto/tls"
	"log/slog"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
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
	certificate atomic.Pointer[tls.Certificate]
}

func (f *certificateFiles) current() *tls.Certificate { return f.certificate.Load() }

func (f *certificateFiles) run(ctx context.Context) {
	keepLoading(ctx, certificateCheckEvery, f.cfg.Log, "cannot load --tls-cert-file and --tls-key-file", func(context.Context) error {
		certificate, err := tls.LoadX509KeyPair(f.cfg.CertFile, f.cfg.KeyFile)
		if err == nil {
			f.certificate.Store(&certificate)
		}
		return err
	})
}

// keepLoading calls load until ctx ends, and warns of each new error. It polls, since the file
// watchers of dynamiccertificates miss a symlink that is pointed at a new file while the old one stays.
func keepLoading(ctx context.Context, every time.Duration, log *slog.Logger, warning string, load func(context.Context) error) {
	var lastFault string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := load(ctx); err == nil {
			lastFault = ""
		} else if err.Error() != lastFault && ctx.Err() == nil {
			lastFault = err.Error()
			log.Warn(warning, "error", err)
		}
	}, every)
}
