// Package kubeletapi serves the kubelet's HTTPS API, and decides who may call it.
package kubeletapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/gorilla/mux"
	"golang.org/x/net/netutil"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/fargate-kubelet/fargate-kubelet/internal/strangers"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/kubeletapi/reply"
)

const (
	// A command or a log holds about 1 MiB. So many fit beside 5,000 pods in the chart's memory limit.
	maxStreams     = 512
	maxConnections = 4096
	// A command's arguments travel in the URL.
	maxHeaderBytes = 1 << 20
	// strangerBudget is what all callers together may have sent before they are authorised.
	// Parsed as short headers, it takes some twenty times as much memory.
	strangerBudget = 4 * maxHeaderBytes
	// headerTimeout bounds the TLS handshake too.
	headerTimeout = 10 * time.Second
	idleTimeout   = 90 * time.Second
	// replyTimeout bounds a whole call that is not a stream.
	replyTimeout = time.Minute
	// drainTimeout is how long a stop waits for calls to tell their clients why they end.
	drainTimeout = 3 * time.Second
)

// Config describes the server of one replica.
type Config struct {
	Kube     *rest.Config
	Log      *slog.Logger
	NodeName string
	// IP is the address that a requested certificate names.
	IP net.IP
	// ClientCAFile is empty for the cluster's own client CA.
	ClientCAFile string
	// Without CertFile, a certificate is requested from Signer.
	CertFile, KeyFile string
	Signer            string
	Approve           bool
	// ReportExpiry is told when the serving certificate ends, in Unix seconds, or 0 for none.
	ReportExpiry func(float64)
}

// Server outlives terms of leadership, so that a standby has its certificate ready.
type Server struct {
	cfg         Config
	guard       *guard
	clientCA    *clientCA
	certificate certificateSource
	router      *mux.Router
	streams     chan struct{}
	term        atomic.Pointer[term]
}

type term struct {
	ctx    context.Context
	routes Routes
}

// New makes no call to the API server.
func New(cfg Config) (*Server, error) {
	kube, err := kubernetes.NewForConfig(cfg.Kube)
	if err != nil {
		return nil, err
	}
	s := &Server{cfg: cfg, streams: make(chan struct{}, maxStreams)}
	if s.clientCA, err = newClientCA(cfg, kube); err != nil {
		return nil, err
	}
	if s.guard, err = newGuard(cfg, s.clientCA); err != nil {
		return nil, err
	}
	if cfg.CertFile != "" {
		s.certificate = &certificateFiles{cfg: cfg}
	} else if s.certificate, err = newRequestedCertificate(cfg, kube); err != nil {
		return nil, err
	}
	s.router = s.newRouter()
	return s, nil
}

// Lead serves routes until ctx ends, which ends their calls too.
func (s *Server) Lead(ctx context.Context, routes Routes) {
	t := &term{ctx, routes}
	s.term.Store(t)
	context.AfterFunc(ctx, func() { s.term.CompareAndSwap(t, nil) })
}

// Serve answers on listener until ctx ends. With no certificate, handshakes fail and it carries on.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go s.clientCA.run(ctx)
	go s.certificate.run(ctx)
	go s.watchCertificate(ctx)
	server := &http.Server{
		Handler:           s.guard.authenticate(s.router),
		ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		DisableGeneralOptionsHandler: true,
		ConnContext:                  strangers.ConnContext,
		// Anyone who reaches the port can cause a failed handshake.
		ErrorLog: slog.NewLogLogger(s.cfg.Log.Handler(), slog.LevelDebug),
	}
	drained := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(drained)
		s.drain(server)
	})
	listener = strangers.Limit(netutil.LimitListener(listener, maxConnections), strangerBudget)
	err := server.Serve(tls.NewListener(listener, &tls.Config{
		MinVersion: tls.VersionTLS12,
		// Upgrades need HTTP/1.1, and with it a bound on connections is one on calls.
		NextProtos: []string{"http/1.1"},
		// The guard verifies the certificate on each call, against the CA of that moment.
		ClientAuth: tls.RequestClientCert,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			if certificate := s.currentCertificate(); certificate != nil {
				return certificate, nil
			}
			return nil, errors.New("the node has no serving certificate")
		},
	}))
	if ctx.Err() != nil {
		<-drained
		return nil
	}
	return fmt.Errorf("serve the kubelet API: %w", err)
}

// drain waits for calls to end, since kubectl takes a connection that just closes for a success.
func (s *Server) drain(server *http.Server) {
	defer server.Close()
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	_ = server.Shutdown(ctx)
	// Shutdown does not wait for upgraded connections.
	for range cap(s.streams) {
		select {
		case s.streams <- struct{}{}:
		case <-ctx.Done():
			return
		}
	}
}

func (s *Server) serveRoute(r route) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !s.guard.authorize(w, req, r) {
			return
		}
		// Not at authentication, which any pod's token passes.
		strangers.Admit(req.Context())
		t := s.term.Load()
		if t == nil {
			reply.Refuse(w, req, http.StatusServiceUnavailable, "this replica is not leading node "+s.cfg.NodeName+": try again, the Node's address follows the leader")
			return
		}
		handler := r.handler(&t.routes)
		if handler == nil {
			reply.Refuse(w, req, http.StatusNotImplemented, "this node does not serve "+r.path)
			return
		}
		if r.stream {
			select {
			case s.streams <- struct{}{}:
				defer func() { <-s.streams }()
			default:
				reply.Refuse(w, req, http.StatusTooManyRequests, fmt.Sprintf("the node serves at most %d streams at once: close some, or try again", cap(s.streams)))
				return
			}
			// Streams bound their own idle time.
			setDeadline(w, time.Time{})
		}
		ctx, cancel := context.WithCancel(req.Context())
		defer cancel()
		defer context.AfterFunc(t.ctx, cancel)()
		handler.ServeHTTP(w, req.WithContext(ctx))
	})
}

// setDeadline fails only on a connection that has closed.
func setDeadline(w http.ResponseWriter, deadline time.Time) {
	controller := http.NewResponseController(w)
	_ = controller.SetReadDeadline(deadline)
	_ = controller.SetWriteDeadline(deadline)
}
