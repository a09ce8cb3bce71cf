package streams

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"

	frames "github.com/moby/spdystream/spdy"
	"github.com/virtual-kubelet/virtual-kubelet/node/api"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	utilexec "k8s.io/utils/exec"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

var errWrongStreams = errors.New("the client did not open the streams that its call asked for: give both the same stdin, stdout, stderr and tty")

// execOverSPDY serves a command with virtual-kubelet's handler.
func execOverSPDY(c *client, req *http.Request, cmd command, run runner) {
	req, protocol := negotiate(c, req,
		remotecommand.StreamProtocolV5Name, remotecommand.StreamProtocolV4Name, remotecommand.StreamProtocolV3Name, remotecommand.StreamProtocolV2Name)
	if req == nil {
		return
	}
	// The handler reads the form. It would refuse a terminal with stderr, of which a kubelet drops the stderr.
	flag := map[bool][]string{true: {"1"}}
	req.Form = url.Values{
		corev1.ExecStdinParam: flag[cmd.stdin], corev1.ExecStdoutParam: flag[cmd.stdout], corev1.ExecStderrParam: flag[cmd.stderr], corev1.ExecTTYParam: flag[cmd.tty],
	}
	resizes, resize := io.Pipe()
	defer resize.Close()
	sizes := make(chan channel.Size, 1)
	go readSizes(resizes, sizes)
	rules := newExecRules(cmd, protocol, resize)
	g := &gate{ResponseWriter: c, client: c, rules: rules}
	rules.giveUp = sync.OnceFunc(func() {
		c.cancel(errWrongStreams)
		// client-go takes a connection that closes with no status for a success.
		if id := rules.status.Load(); id != 0 {
			inJSON := protocol == remotecommand.StreamProtocolV4Name || protocol == remotecommand.StreamProtocolV5Name
			g.out.send(&frames.DataFrame{StreamId: frames.StreamId(id), Flags: frames.DataFlagFin, Data: encodeResult(0, errWrongStreams, inJSON)})
		}
	})

	ran := false
	api.HandleContainerExec(func(_ context.Context, _, _, _ string, _ []string, attached api.AttachIO) error {
		ran = true
		streams := attachedStreams(attached, sizes)
		if translated(req) {
			streams.stdin = watchForOrphan(c, streams.stdin)
		}
		code, err := run(streams)
		if err == nil && code != 0 {
			return utilexec.CodeExitError{Err: errors.New(strconv.Itoa(int(code))), Code: int(code)}
		}
		return err
	}, api.WithExecStreamCreationTimeout(c.setup), api.WithExecStreamIdleTimeout(c.libraryIdle()))(g, req)
	if ran {
		g.awaitClose()
	} else {
		rules.giveUp()
	}
}

func attachedStreams(attached api.AttachIO, sizes <-chan channel.Size) execStreams {
	s := execStreams{stdin: http.NoBody, stdout: io.Discard, stderr: io.Discard, nudge: io.Discard, sizes: sizes}
	// A SPDY stream goes both ways, and clients drop what comes back on stdin.
	if stdin, ok := attached.Stdin().(io.ReadWriter); ok {
		s.stdin, s.nudge = stdin, stdin
	}
	if stdout := attached.Stdout(); stdout != nil {
		s.stdout = stdout
	}
	if stderr := attached.Stderr(); stderr != nil {
		s.stderr = stderr
	}
	return s
}
