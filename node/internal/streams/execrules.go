package streams

import (
	"io"
	"sync/atomic"

	frames "github.com/moby/spdystream/spdy"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
)

// execRules admit the streams that the call asked for, and data only on stdin. They keep sizes
// from the handler, which reads one without bound and blocks on one that comes after the command.
type execRules struct {
	// awaited has the places of the streams that are yet to be opened.
	awaited map[string]bool
	// places has the place of each type of stream that the protocol knows.
	places map[string]string
	ids    map[string]frames.StreamId
	// status is the error stream's ID.
	status atomic.Uint32
	resize io.Writer
	// giveUp ends the call, and tells the client why.
	giveUp func()
}

func newExecRules(cmd command, protocol string, resize io.Writer) *execRules {
	r := &execRules{awaited: map[string]bool{}, places: map[string]string{}, ids: map[string]frames.StreamId{}, resize: resize}
	resizes := protocol != remotecommand.StreamProtocolV2Name
	for kind, asked := range map[string]bool{
		corev1.StreamTypeError: true, corev1.StreamTypeStdin: cmd.stdin, corev1.StreamTypeStdout: cmd.stdout, corev1.StreamTypeStderr: cmd.stderr || cmd.tty && resizes,
	} {
		if r.places[kind] = kind; asked {
			r.awaited[kind] = true
		}
	}
	// Many Go programs set a terminal in only one of PodExecOptions and StreamOptions, and
	// so open stderr for resize, or the reverse. A kubelet only counts streams, and serves them.
	if resizes {
		r.places[corev1.StreamTypeResize] = corev1.StreamTypeStderr
	}
	return r
}

func (r *execRules) open(frame *frames.SynStreamFrame) bool {
	kind := frame.Headers.Get(corev1.StreamType)
	if !r.awaited[r.places[kind]] {
		r.giveUp()
		return false
	}
	delete(r.awaited, r.places[kind])
	r.ids[kind] = frame.StreamId
	r.status.Store(uint32(r.ids[corev1.StreamTypeError]))
	return true
}

func (r *execRules) data(frame *frames.DataFrame) bool {
	switch {
	case frame.StreamId == r.ids[corev1.StreamTypeResize]:
		_, _ = r.resize.Write(frame.Data)
		return false
	case len(r.awaited) > 0:
		r.giveUp()
		return false
	}
	return frame.StreamId == r.ids[corev1.StreamTypeStdin]
}
