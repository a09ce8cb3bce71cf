package streams

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/kubeletapi/httperror"
)

// firstSizeWait lets a program start on a terminal of the right size.
const firstSizeWait = 250 * time.Millisecond

// command is what a client asks to run, and which streams it wants. An attach has no argv.
type command struct {
	argv                       [][]byte
	stdin, stdout, stderr, tty bool
}

func parseCommand(rawQuery string, attach bool) (command, error) {
	// URL.Query would drop an argument that it cannot read, and run the rest.
	query, err := url.ParseQuery(rawQuery)
	if err != nil {
		return command{}, fmt.Errorf("the query is not valid: %w", err)
	}
	set := func(name string) bool { return query.Get(name) == "1" }
	c := command{stdin: set(corev1.ExecStdinParam), stdout: set(corev1.ExecStdoutParam), tty: set(corev1.ExecTTYParam)}
	c.stderr = set(corev1.ExecStderrParam) && !c.tty
	if attach {
		query.Del(corev1.ExecCommandParam)
	}
	for _, argument := range query[corev1.ExecCommandParam] {
		if strings.ContainsRune(argument, 0) {
			return c, errors.New("an argument cannot contain a NUL byte")
		}
		c.argv = append(c.argv, []byte(argument))
	}
	switch {
	case len(c.argv) == 0 && !attach:
		return c, errors.New("you must specify a command")
	case !c.stdin && !c.stdout && !c.stderr:
		return c, errors.New("you must specify at least 1 of stdin, stdout, stderr")
	}
	return c, nil
}

// action is what the kubelet's errors call it.
func (c command) action() string {
	if c.argv == nil {
		return "attaching to"
	}
	return "executing command in"
}

// execStreams are a command's streams on either protocol. One that the client did not ask for is empty, or discards.
type execStreams struct {
	// stdin must be read to its end: only then does the WebSocket library see its connection close.
	stdin          io.Reader
	stdout, stderr io.Writer
	// aliveCheck is a stream on which clients ignore an empty write, which fails once the client has gone.
	aliveCheck io.Writer
	// sizes holds the terminal's latest size, and closes after the last.
	sizes <-chan channel.Size
}

// commandFunc runs the call's command on its streams, and returns its exit code.
type commandFunc func(execStreams) (int32, error)

// ServeExec runs a command in a container.
func (s *Server) ServeExec(w http.ResponseWriter, req *http.Request) {
	cmd, err := parseCommand(req.URL.RawQuery, false)
	if err != nil {
		httperror.Write(w, req, http.StatusBadRequest, err.Error())
		return
	}
	pod := s.find(w, req, "exec")
	if pod == nil {
		return
	}
	c := newClient(w, req, s.limits)
	defer c.disconnect()
	serveCommand(c, req, cmd, func(streams execStreams) (int32, error) {
		return s.exec(c, pod.UID, req.PathValue("container"), cmd, streams)
	})
}

// serveCommand gives run its streams, over the protocol that the client chose.
func serveCommand(c *client, req *http.Request, cmd command, run commandFunc) {
	if wsstream.IsWebSocketRequest(req) {
		execOverWebSocket(c, req, cmd, run)
	} else {
		execOverSPDY(c, req, cmd, run)
	}
}

func (s *Server) exec(c *client, uid types.UID, container string, cmd command, streams execStreams) (int32, error) {
	request := channel.Exec{Container: container, Argv: cmd.argv}
	if cmd.tty {
		request.Terminal = &channel.Size{}
		select {
		case *request.Terminal = <-streams.sizes:
		case <-time.After(firstSizeWait):
		}
	}
	r, err := s.open(c, uid, channel.KindExec, request)
	if err != nil {
		go discard(streams.stdin)
		return 0, err
	}
	defer r.end(nil)
	// On a terminal the end of input is a keystroke, which a client with no stdin never typed.
	if cmd.stdin || !cmd.tty {
		go r.sendInput(streams.stdin, streams.aliveCheck)
	}
	go r.sendSizes(streams.sizes)
	end, err := r.receive(streams.stdout, streams.stderr, func() {})
	switch {
	case err != nil || end.Message == "":
	case cmd.stderr:
		_, err = fmt.Fprintln(streams.stderr, end.Message)
	case cmd.tty && cmd.stdout:
		_, err = fmt.Fprint(streams.stdout, end.Message, "\r\n")
	default:
		err = errors.New(end.Message)
	}
	return end.Code, err
}

func discard(from io.Reader) { _, _ = io.Copy(io.Discard, from) }
