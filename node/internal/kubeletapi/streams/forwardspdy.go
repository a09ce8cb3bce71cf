package streams

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/gorilla/websocket"
	frames "github.com/moby/spdystream/spdy"
	"github.com/virtual-kubelet/virtual-kubelet/node/api"
	"k8s.io/apimachinery/pkg/types"
	protocols "k8s.io/apimachinery/pkg/util/portforward"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
	"k8s.io/streaming/pkg/httpstream/wsstream"
)

// forwardEndDelay lets the handler take the streams that a client opened just before it went.
// It stops taking them at the connection's end, and each that is left would hold a goroutine.
const forwardEndDelay = time.Second

// forwardStreams serves SPDY, bare or inside a WebSocket, with virtual-kubelet's handler.
func (s *Server) forwardStreams(c *client, req *http.Request, uid types.UID) {
	var w http.ResponseWriter = c
	if wsstream.IsWebSocketRequest(req) {
		w, req = openTunnel(c, req)
	} else {
		req, _ = negotiate(c, req, protocols.PortForwardV1Name)
	}
	if req == nil {
		return
	}
	g := &gate{ResponseWriter: w, client: c, endDelay: forwardEndDelay}
	rules := newForwardRules(c.setup, g.reset)
	g.rules = rules
	// The rules must give up on a pair before the handler does, which would strand its second stream.
	handlerWait := 2 * c.setup
	api.HandlePortForward(func(_ context.Context, _, _ string, port int32, data io.ReadWriteCloser) error {
		defer func() {
			// After Close, Reset sends nothing, and only frees whoever reads the stream.
			if stream, ok := data.(httpstream.Stream); ok {
				_, _ = stream.Close(), stream.Reset()
				rules.finished(frames.StreamId(stream.Identifier()))
			}
		}()
		return s.forward(c, uid, uint16(port), data, func() { _ = data.Close() })
	}, api.WithPortForwardCreationTimeout(handlerWait), api.WithPortForwardStreamIdleTimeout(c.libraryIdle()))(g, req)
}

// openTunnel accepts a WebSocket, and gives the SPDY call inside it. The request is nil if the call has been answered.
func openTunnel(c *client, req *http.Request) (http.ResponseWriter, *http.Request) {
	upgrader := websocket.Upgrader{Subprotocols: []string{protocols.WebsocketsSPDYTunnelingPortForwardV1}}
	socket, err := upgrader.Upgrade(c, req, nil)
	if err != nil {
		return nil, nil
	}
	inner := req.WithContext(req.Context())
	inner.Header = http.Header{
		httpstream.HeaderConnection: {httpstream.HeaderUpgrade}, httpstream.HeaderUpgrade: {spdy.HeaderSpdy31},
		httpstream.HeaderProtocolVersion: {protocols.PortForwardV1Name},
	}
	return tunnel{portforward.NewTunnelingConnection("node", socket)}, inner
}

// tunnel is a response that goes nowhere, since the WebSocket's handshake stands for SPDY's.
type tunnel struct{ conn net.Conn }

func (tunnel) Header() http.Header         { return http.Header{} }
func (tunnel) WriteHeader(int)             {}
func (tunnel) Write(p []byte) (int, error) { return len(p), nil }

func (t tunnel) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return t.conn, bufio.NewReadWriter(bufio.NewReader(t.conn), bufio.NewWriter(t.conn)), nil
}
