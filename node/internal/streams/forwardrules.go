package streams

import (
	"fmt"
	"sync"
	"time"

	frames "github.com/moby/spdystream/spdy"
	corev1 "k8s.io/api/core/v1"
)

// maxClientConnections is well above what a pod admits, so that a client usually meets that limit, whose refusal says why.
const maxClientConnections = 512

// forwardRules admit streams in pairs, one for errors and one for data, and data only while it is being forwarded.
type forwardRules struct {
	// pairWithin is shorter than the handler's own wait, after which it would strand the second stream.
	pairWithin time.Duration

	mu sync.Mutex
	// lone holds the first stream of each pair, by request ID.
	lone      map[string]loneStream
	forwarded map[frames.StreamId]bool
}

type loneStream struct {
	id         frames.StreamId
	kind, port string
	since      time.Time
}

func newForwardRules(setup time.Duration) *forwardRules {
	return &forwardRules{pairWithin: setup * 9 / 10, lone: map[string]loneStream{}, forwarded: map[frames.StreamId]bool{}}
}

func (r *forwardRules) open(frame *frames.SynStreamFrame) error {
	stream := loneStream{frame.StreamId, frame.Headers.Get(corev1.StreamType), frame.Headers.Get(corev1.PortHeader), time.Now()}
	request := frame.Headers.Get(corev1.PortForwardRequestIDHeader)
	if _, err := parsePort(stream.port); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	first, paired := r.lone[request]
	switch {
	case stream.kind != corev1.StreamTypeData && stream.kind != corev1.StreamTypeError || stream.kind == first.kind:
		return fmt.Errorf("a forwarded connection has no use for a stream of type %.32q", stream.kind)
	case !paired && len(r.lone)+len(r.forwarded) >= maxClientConnections:
		return fmt.Errorf("a port-forward has at most %d connections", maxClientConnections)
	case !paired:
		r.lone[request] = stream
		return nil
	case stream.since.Sub(first.since) > r.pairWithin:
		return fmt.Errorf("a connection's streams were not both opened within %s", r.pairWithin)
	case first.kind == corev1.StreamTypeData:
		stream = first
	}
	delete(r.lone, request)
	r.forwarded[stream.id] = true
	return nil
}

func (r *forwardRules) data(frame *frames.DataFrame) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.forwarded[frame.StreamId] {
		return true, nil
	}
	for _, stream := range r.lone {
		if stream.id == frame.StreamId {
			return false, fmt.Errorf("the client sent data to port %s before it opened both of the connection's streams", stream.port)
		}
	}
	return false, nil
}

func (r *forwardRules) finished(id frames.StreamId) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.forwarded, id)
}
