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
	// maxExecs and maxClaims must fit in maxShimConnections.
	maxExecs    = 16
	maxForwards = 64
	// streamSetup bounds each step before the work begins.
	streamSetup = 10 * time.Second
)

// serveStreams serves at most limit streams at once. An error from serve becomes the refusal.
func serveStreams[Request any](limit int, what string, serve func(net.Conn, Request) error) func(net.Conn) {
	slots := make(chan struct{}, limit)
	return func(conn net.Conn) {
		var request Request
		if conn.SetDeadline(time.Now().Add(streamSetup)) != nil || channel.Read(conn, channel.MaxRequest, &request) != nil || conn.SetDeadline(time.Time{}) != nil {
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

// call is a command that waits for its shim to connect.
type call struct {
	container string
	answered  chan net.Conn
	ended     chan struct{}
}

// serveExec joins the node to the container's shim, and does not look at what passes.
func (a *agent) serveExec(node net.Conn, request channel.Exec) error {
	// Any process in the pod can reach the socket. The token keeps it from posing as this shim.
	token, c := rand.Text(), call{request.Container, make(chan net.Conn), make(chan struct{})}
	a.calls.Store(token, c)
	defer a.calls.Delete(token)
	defer close(c.ended)
	var orders net.Conn
	a.observe(func() {
		if claim := a.claims[request.Container]; claim != nil && !claim.ended() {
			orders = claim.conn
		}
	})
	if orders == nil {
		return local.NotRunning(request.Container)
	}
	// A shim that is stuck must not hold up the timeout.
	go func() { _ = channel.Write(orders, local.Order{ExecToken: token}) }()
	select {
	case shim := <-c.answered:
		if channel.Write(shim, request) != nil {
			return local.NotRunning(request.Container)
		}
		relay(node, shim)
		return nil
	case <-time.After(streamSetup):
		return fmt.Errorf("the launcher in container %q did not answer within %s", request.Container, streamSetup)
	}
}

func (a *agent) answerCall(shim net.Conn, hello local.Hello) {
	if waiting, found := a.calls.Load(hello.Token); found && waiting.(call).container == hello.Container && a.calls.CompareAndDelete(hello.Token, waiting) {
		c := waiting.(call)
		select {
		case c.answered <- shim:
			<-c.ended
		case <-c.ended:
		}
	}
}

// relay reads until the node closes: closing on unread input would reset the connection, and lose output.
func relay(node, shim net.Conn) {
	go func() {
		copyFrames(node, shim)
		closeWrite(node)
	}()
	copyFrames(shim, node)
	_, _ = io.Copy(io.Discard, node)
}

// copyFrames hides the connections' own copying, whose buffer is twice the size.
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
		// After a reset there is no direction left to wait for.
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
