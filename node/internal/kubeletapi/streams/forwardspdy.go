package streams

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	corev1 "k8s.io/api/core/v1"
	protocols "k8s.io/apimachinery/pkg/util/portforward"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream/wsstream"
)

// maxClientConnections is well above what a pod admits, so that a client usually meets the pod's limit, whose refusal says why.
const maxClientConnections = 512

// forwardOverSPDY serves the protocol in which the client opens two streams for each connection: one for data, and one for errors.
func (s *Server) forwardOverSPDY(c *client, req *http.Request, pod *corev1.Pod) {
	conn, err := upgradeForward(c, req)
	if err != nil {
		return
	}
	acceptor := &forwardAcceptor{pairWithin: c.setup, forward: func(data, errs *spdyStream) {
		port, _ := parsePort(data.Headers().Get(corev1.PortHeader))
		err := s.forward(c, pod.UID, port, data, func() { _ = data.Close() })
		_ = data.Close()
		data.reset()
		if err != nil {
			_, _ = fmt.Fprintf(errs, "error forwarding port %d to pod %s, uid %s: %v", port, pod.Name, pod.UID, err)
		}
		_ = errs.Close()
		errs.reset()
	}}
	if _, err := serveSPDY(c, conn, acceptor.handle); err == nil {
		c.awaitClose()
	}
}

// upgradeForward returns the connection that carries SPDY, which may be a tunnel inside a WebSocket.
func upgradeForward(c *client, req *http.Request) (net.Conn, error) {
	if !wsstream.IsWebSocketRequest(req) {
		conn, _, err := upgradeToSPDY(c, req, protocols.PortForwardV1Name)
		return conn, err
	}
	upgrader := websocket.Upgrader{Subprotocols: []string{protocols.WebsocketsSPDYTunnelingPortForwardV1}}
	socket, err := upgrader.Upgrade(c, req, nil)
	if err != nil {
		return nil, err
	}
	return portforward.NewTunnelingConnection("node", socket), nil
}

// forwardAcceptor pairs a client's streams by their request ID. A stream that is not valid is reset, and the others go on.
type forwardAcceptor struct {
	// pairWithin is how long the first stream of a pair waits for the second.
	pairWithin time.Duration
	forward    func(data, errs *spdyStream)

	mu sync.Mutex
	// unpaired is a list, not a map, since some clients give every connection the same request ID.
	unpaired []unpairedStream
	// forwarding counts the pairs that have not ended.
	forwarding int
}

type unpairedStream struct {
	*spdyStream
	expiry *time.Timer
}

func (a *forwardAcceptor) handle(stream *spdyStream) {
	kind, request := stream.kind(), stream.Headers().Get(corev1.PortForwardRequestIDHeader)
	if _, err := parsePort(stream.Headers().Get(corev1.PortHeader)); err != nil || kind != corev1.StreamTypeData && kind != corev1.StreamTypeError {
		stream.reset()
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	first := a.take(func(other unpairedStream) bool {
		return other.kind() != kind && other.Headers().Get(corev1.PortForwardRequestIDHeader) == request
	})
	if first == nil && len(a.unpaired)+a.forwarding >= maxClientConnections {
		stream.reset()
		return
	}
	if !stream.accept() {
		return
	}
	data, errs := stream, first
	if kind == corev1.StreamTypeError {
		data, errs = first, stream
		go discard(errs)
	}
	if first == nil {
		a.unpaired = append(a.unpaired, unpairedStream{stream, time.AfterFunc(a.pairWithin, func() { a.expire(stream) })})
		return
	}
	a.forwarding++
	go func() {
		a.forward(data, errs)
		a.mu.Lock()
		defer a.mu.Unlock()
		a.forwarding--
	}()
}

// take removes and returns the oldest unpaired stream that matches, or nil. The caller holds mu.
func (a *forwardAcceptor) take(matches func(unpairedStream) bool) *spdyStream {
	i := slices.IndexFunc(a.unpaired, matches)
	if i < 0 {
		return nil
	}
	found := a.unpaired[i]
	found.expiry.Stop()
	a.unpaired = slices.Delete(a.unpaired, i, i+1)
	return found.spdyStream
}

// expire resets a stream that is still unpaired. It gives no reason: kubectl hangs on text for a stream that it has given up.
func (a *forwardAcceptor) expire(stream *spdyStream) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.take(func(other unpairedStream) bool { return other.spdyStream == stream }) != nil {
		stream.reset()
	}
}
