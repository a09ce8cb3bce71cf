package streams

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/virtual-kubelet/virtual-kubelet/node/api"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	utilexec "k8s.io/utils/exec"

	"github.com/fargate-kubelet/fargate-kubelet/internal/channel"
)

// noSizePause keeps the node from spinning: once a client has ended its stream
// of sizes, virtual-kubelet gives empty ones for as long as they are taken.
const noSizePause = 100 * time.Millisecond

// execOverSPDY serves a command with virtual-kubelet's handler.
func execOverSPDY(c *client, req *http.Request, cmd command, run runner) {
	req, protocol := negotiate(c, req,
		remotecommand.StreamProtocolV5Name, remotecommand.StreamProtocolV4Name, remotecommand.StreamProtocolV3Name, remotecommand.StreamProtocolV2Name)
	if req == nil {
		return
	}
	// The handler reads the form. It would refuse a terminal with stderr, of which a kubelet drops the stderr.
	req.Form = url.Values{}
	gate := &streamGate{client: c, unopened: 1}
	for name, asked := range map[string]bool{
		corev1.ExecStdinParam: cmd.stdin, corev1.ExecStdoutParam: cmd.stdout, corev1.ExecStderrParam: cmd.stderr, corev1.ExecTTYParam: cmd.tty,
	} {
		if !asked {
			continue
		}
		req.Form.Set(name, "1")
		if name != corev1.ExecTTYParam || protocol != remotecommand.StreamProtocolV2Name {
			gate.unopened++
		}
	}

	ran := false
	api.HandleContainerExec(func(ctx context.Context, _, _, _ string, _ []string, attached api.AttachIO) error {
		ran = true
		defer context.AfterFunc(ctx, c.hangUp)()
		defer gate.shut()
		streams := attachedStreams(ctx, attached)
		if translated(req) {
			streams.stdin = watchForOrphan(c, streams.stdin)
		}
		code, err := run(streams)
		if err == nil && code != 0 {
			return utilexec.CodeExitError{Err: errors.New(strconv.Itoa(int(code))), Code: int(code)}
		}
		return c.worthTelling(err)
	}, api.WithExecStreamCreationTimeout(c.setup), api.WithExecStreamIdleTimeout(c.libraryIdle()))(gate, req)
	if ran {
		gate.awaitClose()
	}
}

func attachedStreams(ctx context.Context, attached api.AttachIO) execStreams {
	sizes := make(chan channel.Size, 1)
	go passSizes(ctx, attached.Resize(), sizes)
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

func passSizes(ctx context.Context, from <-chan api.TermSize, sizes chan channel.Size) {
	defer close(sizes)
	for {
		select {
		case <-ctx.Done():
			return
		case size := <-from:
			if size == (api.TermSize{}) {
				time.Sleep(noSizePause)
			} else {
				offerSize(sizes, channel.Size(size))
			}
		}
	}
}
