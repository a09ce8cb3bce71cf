package streams

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

// errForwardOver ends a forwarded connection with nothing to report.
var errForwardOver = errors.New("the connection is over")

// ServePortForward connects a client to ports on the pod's loopback.
func (s *Server) ServePortForward(w http.ResponseWriter, req *http.Request) {
	pod := s.find(w, req, "port-forward")
	if pod == nil {
		return
	}
	c := newClient(w, req, s.limits)
	defer c.disconnect()
	if wsstream.IsWebSocketRequest(req) && !wsstream.IsWebSocketRequestWithTunnelingProtocol(req) {
		s.forwardOverWebSocket(c, req, pod.UID)
	} else {
		s.forwardOverSPDY(c, req, pod)
	}
}

// forward carries one connection. With no closeWrite, the end of the port's output ends it.
func (s *Server) forward(c *client, uid types.UID, port uint16, data io.ReadWriter, closeWrite func()) error {
	select {
	case s.forwards <- struct{}{}:
		defer func() { <-s.forwards }()
	default:
		go discard(data)
		return fmt.Errorf("the node already forwards %d connections, which is its limit", cap(s.forwards))
	}
	r, err := s.open(c, uid, channel.KindForward, channel.Forward{Port: int32(port)})
	if err != nil {
		go discard(data)
		return err
	}
	defer r.end(nil)
	go func() {
		r.sendInput(data, data)
		if pause.For(r.ctx, s.closeGrace) == nil {
			c.halfClosed.add(r)
			r.endAfter(s.answerGrace - s.closeGrace)
		}
	}()
	endOutput := func() { r.end(errForwardOver) }
	if closeWrite != nil {
		endOutput = func() {
			closeWrite()
			// Before 1.32, kubectl neither ends its input nor closes its socket until the forward is over.
			go r.endAfter(s.closeGrace)
		}
	}
	if _, err := r.receive(data, io.Discard, endOutput); !errors.Is(err, errForwardOver) {
		return err
	}
	return nil
}

func parsePort(text string) (uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return 0, fmt.Errorf("the port %.32q is not a number from 1 to 65535", text)
	}
	return uint16(port), nil
}
