package streams

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"

	frames "github.com/moby/spdystream/spdy"
	"github.com/virtual-kubelet/virtual-kubelet/node/api"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	utilexec "k8s.io/utils/exec"

	"github.com/fargate-kubelet/fargate-kubelet/internal/channel"
)

var errStreamsMissing = errors.New("the command was not run: the client did not open every stream that its call asked for")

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
	// client-go takes a connection that closes with no status for a success.
	rules.giveUp = sync.OnceFunc(func() {
		if id := rules.status.Load(); id != 0 {
			inJSON := protocol == remotecommand.StreamProtocolV4Name || protocol == remotecommand.StreamProtocolV5Name
			g.write(&frames.DataFrame{StreamId: frames.StreamId(id), Flags: frames.DataFlagFin, Data: encodeResult(0, errStreamsMissing, inJSON)})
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

// execRules admit the streams that the call asked for, and data only on stdin. They keep sizes
// from the handler, which reads one without bound and blocks on one that comes after the command.
type execRules struct {
	// ids has each stream that is asked for, by type, as zero until it is opened.
	ids      map[string]frames.StreamId
	unopened int
	// status is the error stream's ID.
	status atomic.Uint32
	resize io.Writer
	// giveUp tells the client that its command will not run.
	giveUp func()
}

func newExecRules(cmd command, protocol string, resize io.Writer) *execRules {
	r := &execRules{ids: map[string]frames.StreamId{}, resize: resize}
	for kind, asked := range map[string]bool{
		corev1.StreamTypeError: true, corev1.StreamTypeStdin: cmd.stdin, corev1.StreamTypeStdout: cmd.stdout, corev1.StreamTypeStderr: cmd.stderr,
		corev1.StreamTypeResize: cmd.tty && protocol != remotecommand.StreamProtocolV2Name,
	} {
		if asked {
			r.ids[kind] = 0
			r.unopened++
		}
	}
	return r
}

func (r *execRules) open(frame *frames.SynStreamFrame) error {
	kind := frame.Headers.Get(corev1.StreamType)
	if id, asked := r.ids[kind]; !asked || id != 0 {
		return fmt.Errorf("the command has no use for a stream of type %.32q", kind)
	}
	r.ids[kind] = frame.StreamId
	r.unopened--
	r.status.Store(uint32(r.ids[corev1.StreamTypeError]))
	return nil
}

func (r *execRules) data(frame *frames.DataFrame) (bool, error) {
	if frame.StreamId == r.ids[corev1.StreamTypeResize] {
		_, _ = r.resize.Write(frame.Data)
		return false, nil
	}
	if r.unopened > 0 {
		r.giveUp()
		return false, errStreamsMissing
	}
	return frame.StreamId == r.ids[corev1.StreamTypeStdin], nil
}
