package streams

import (
	"io"
	"maps"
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
	// resizes is whether the protocol has a stream for sizes.
	resizes bool
	ids     map[string]frames.StreamId
	// status is the error stream's ID.
	status atomic.Uint32
	resize io.Writer
	// giveUp ends the call, and tells the client why.
	giveUp func()
}

func newExecRules(cmd command, protocol string, resize io.Writer) *execRules {
	resizes := protocol != remotecommand.StreamProtocolV2Name
	awaited := map[string]bool{
		corev1.StreamTypeError: true, corev1.StreamTypeStdin: cmd.stdin, corev1.StreamTypeStdout: cmd.stdout, corev1.StreamTypeStderr: cmd.stderr || cmd.tty && resizes,
	}
	maps.DeleteFunc(awaited, func(_ string, asked bool) bool { return !asked })
	return &execRules{awaited: awaited, resizes: resizes, ids: map[string]frames.StreamId{}, resize: resize}
}

// place gives resize the place of stderr. Many Go programs set a terminal in only one of PodExecOptions
// and StreamOptions, and so open one for the other. A kubelet only counts streams, and serves them.
func (r *execRules) place(kind string) string {
	if kind == corev1.StreamTypeResize && r.resizes {
		return corev1.StreamTypeStderr
	}
	return kind
}

func (r *execRules) open(frame *frames.SynStreamFrame) bool {
	kind := frame.Headers.Get(corev1.StreamType)
	place := r.place(kind)
	if !r.awaited[place] {
		r.giveUp()
		return false
	}
	delete(r.awaited, place)
	r.ids[kind] = frame.StreamId
	r.status.Store(uint32(r.ids[corev1.StreamTypeError]))
	return true
}

func (r *execRules) data(frame *frames.DataFrame) bool {
	switch {
	case frame.StreamId == r.ids[corev1.StreamTypeResize]:
		_, _ = r.resize.Write(frame.Data)
		return false
	case !r.full():
		r.giveUp()
		return false
	}
	return frame.StreamId == r.ids[corev1.StreamTypeStdin]
}

func (r *execRules) full() bool { return len(r.awaited) == 0 }

// vital is stdin, whose reset the handler would take for the end of all input.
func (r *execRules) vital(id frames.StreamId) bool { return id == r.ids[corev1.StreamTypeStdin] }
