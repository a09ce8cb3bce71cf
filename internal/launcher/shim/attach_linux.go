package shim

import (
	"fmt"
	"io"
	"net"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

// maxInputs bounds the input that waits for a program which does not read it, at one window for each client.
const maxInputs = 32

// attach serves one client as containerd does. The end of its input detaches it, and the program's
// stays open. Only with stdinOnce and no terminal does the program's end too, while output goes on.
func (l *logs) attach(conn net.Conn, container string, request channel.Attach) {
	refuse := func(err error) { local.Finish(conn, channel.End{Refusal: err.Error()}) }
	if l.streams == nil || request.Input && !l.spec.Stdin {
		refuse(fmt.Errorf("container %q was started by an older node, which left its stdin and terminal to ECS: replace the pod", container))
		return
	}
	if request.Input {
		select {
		case l.inputSlots <- struct{}{}:
			defer func() { <-l.inputSlots }()
		default:
			refuse(fmt.Errorf("container %q has yet to read the input of %d earlier clients: attach without stdin", container, maxInputs))
			return
		}
	}
	c := l.audience.join(request.Output)
	if c == nil {
		refuse(local.NotRunning(container))
		return
	}
	if !request.Input && !request.Output {
		c.detach(nil)
	}

	endsInput := request.Input && l.spec.StdinOnce && !l.spec.TTY
	sink := l.streams.sink()
	if !request.Input {
		sink.Input = io.Discard
	}
	sink.EndInput = func() {
		if endsInput {
			_ = l.streams.input.Close()
		}
		if !endsInput || !request.Output {
			c.detach(nil)
		}
	}
	stream := channel.NewStream(conn)
	go c.send(stream)
	drained := stream.Serve(sink)
	_ = conn.Close()
	l.audience.remove(c)
	<-drained
	sink.EndInput()
}
