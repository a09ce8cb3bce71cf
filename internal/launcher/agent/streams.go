package agent

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

const (
	// maxShimConnections must have room for maxExecs and maxAttached beside two for each container.
	maxExecs    = 16
	maxAttached = 16
	maxForwards = 64
	// streamSetup bounds each step before the work begins.
	streamSetup = 10 * time.Second
)

// serveStreams serves at most limit streams at once. An error from serve becomes the refusal.
func serveStreams[Request any](limit int, what string, serve func(net.Conn, Request) error) handler {
	slots := make(chan struct{}, limit)
	return func(conn net.Conn, _ channel.Open) {
		var request Request
		if readWithin(conn, streamSetup, channel.MaxRequest, &request) != nil {
			return
		}
		var err error
		select {
		case slots <- struct{}{}:
			err = serve(conn, request)
			<-slots
		default:
			err = fmt.Errorf("the pod already has %d %s, which is its limit", limit, what)
		}
		if err != nil {
			_ = conn.SetDeadline(time.Now().Add(streamSetup))
			local.Finish(conn, channel.End{Refusal: err.Error()})
		}
	}
}

type execKey struct{ container, token string }

// pendingExec is a command that waits for its shim to connect.
type pendingExec struct {
	answered chan net.Conn
	ended    chan struct{}
}

// serveExec joins the node to the container's shim, for a command or an attach, and does not look at what passes.
func (a *agent) serveExec(node net.Conn, request channel.Exec) error {
	// Any process in the pod can reach the socket. The token keeps it from posing as this shim.
	key, pending := execKey{request.Container, rand.Text()}, pendingExec{make(chan net.Conn), make(chan struct{})}
	a.pendingExecs.Store(key, pending)
	defer a.pendingExecs.Delete(key)
	defer close(pending.ended)
	var orders net.Conn
	a.observe(func() {
		if c := a.shims[request.Container]; c != nil && !c.ended() {
			orders = c.conn
		}
	})
	if orders == nil {
		return local.NotRunning(request.Container)
	}
	// A shim that is stuck must not hold up the timeout.
	go func() { _ = channel.Write(orders, local.Order{ExecToken: key.token}) }()
	select {
	case shimConn := <-pending.answered:
		if channel.Write(shimConn, request) != nil {
			return local.NotRunning(request.Container)
		}
		relay(node, shimConn)
		return nil
	case <-time.After(streamSetup):
		return fmt.Errorf("the launcher in container %q did not answer within %s", request.Container, streamSetup)
	}
}

// answerExec hands a shim's connection to the serveExec that asked for it, and keeps it open until that returns.
func (a *agent) answerExec(shimConn net.Conn, hello local.Hello) {
	if waiting, found := a.pendingExecs.LoadAndDelete(execKey{hello.Container, hello.Token}); found {
		c := waiting.(pendingExec)
		select {
		case c.answered <- shimConn:
			<-c.ended
		case <-c.ended:
		}
	}
}

// relay reads until the node closes: closing on unread input would reset the connection, and lose output.
func relay(node, shimConn net.Conn) {
	go func() {
		copyFrames(node, shimConn)
		closeWrite(node)
	}()
	copyFrames(shimConn, node)
	_, _ = io.Copy(io.Discard, node)
}

// copyFrames hides the connections' ReadFrom and WriteTo, which would use a buffer of twice the size.
func copyFrames(to io.Writer, from io.Reader) {
	_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, channel.MaxFrame))
}

func closeWrite(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
}

// serveForward needs no shim, since a task's containers share one network.
func (a *agent) serveForward(node net.Conn, request channel.Forward) error {
	if int(request.Port) == a.port {
		return fmt.Errorf("port %d is the launcher's own, and is not forwarded", request.Port)
	}
	target, err := dialLoopback(request.Port)
	if err != nil {
		return err
	}
	defer target.Close()
	stream := channel.NewStream(node)
	inputEnded, served := make(chan struct{}, 1), make(chan struct{})
	defer close(served)
	go func() {
		// After a clean end of output the node may still send input. After a reset it cannot.
		if stream.SendAll(channel.FrameOutput, target) == nil && stream.Send(channel.FrameOutput, nil) == nil {
			select {
			case <-inputEnded:
			case <-served:
			}
		}
		_ = stream.SendJSON(channel.FrameEnd, channel.End{})
	}()
	stream.Serve(channel.Sink{Input: target, EndInput: func() {
		closeWrite(target)
		select {
		case inputEnded <- struct{}{}:
		default:
		}
	}})
	return nil
}

// dialLoopback tries both families by address, since the agent's image may not know "localhost".
func dialLoopback(port int32) (net.Conn, error) {
	var first error
	for _, host := range []string{"127.0.0.1", "::1"} {
		conn, err := net.DialTimeout("tcp", net.JoinHostPort(host, strconv.Itoa(int(port))), streamSetup)
		if err == nil {
			return conn, nil
		}
		if network, ok := errors.AsType[*net.OpError](err); ok {
			err = network.Err
		}
		if first == nil {
			first = err
		}
	}
	return nil, fmt.Errorf("nothing in the pod accepts connections on localhost:%d: %w", port, first)
}
