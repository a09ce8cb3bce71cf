package streams

import (
	"strconv"
	"sync"
	"time"

	frames "github.com/moby/spdystream/spdy"
	corev1 "k8s.io/api/core/v1"
)

// maxClientConnections is well above what a pod admits, so that a client usually meets that limit, whose refusal says why.
const maxClientConnections = 512

// forwardRules admit streams in pairs, one for errors and one for data, and data only while it is being forwarded.
// One connection's mistake costs the others nothing.
type forwardRules struct {
	// pairWithin is how long the first stream of a pair waits for the second, before it is reset.
	pairWithin time.Duration
	reset      func(frames.StreamId)

	mu sync.Mutex
	// lone holds the first stream of each pair, by the client's request ID.
	lone      map[string]loneStream
	forwarded map[frames.StreamId]bool
}

type loneStream struct {
	id     frames.StreamId
	kind   string
	expiry *time.Timer
}

func newForwardRules(pairWithin time.Duration, reset func(frames.StreamId)) *forwardRules {
	return &forwardRules{pairWithin: pairWithin, reset: reset, lone: map[string]loneStream{}, forwarded: map[frames.StreamId]bool{}}
}

func (r *forwardRules) open(frame *frames.SynStreamFrame) bool {
	id, kind, request := frame.StreamId, frame.Headers.Get(corev1.StreamType), frame.Headers.Get(corev1.PortForwardRequestIDHeader)
	if _, err := parsePort(frame.Headers.Get(corev1.PortHeader)); err != nil || kind != corev1.StreamTypeData && kind != corev1.StreamTypeError {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	first, paired := r.lone[request]
	switch {
	case kind == first.kind, !paired && len(r.lone)+len(r.forwarded) >= maxClientConnections:
		return false
	case paired:
		first.expiry.Stop()
		delete(r.lone, request)
		if first.kind == corev1.StreamTypeData {
			id = first.id
		}
		r.forwarded[id] = true
	default:
		first = loneStream{id, kind, time.AfterFunc(r.pairWithin, func() { r.abandon(request, id) })}
		r.lone[request] = first
	}
	// The handler would mix up two pairs with one request ID, or with none.
	frame.Headers.Set(corev1.PortForwardRequestIDHeader, strconv.Itoa(int(first.id)))
	return true
}

func (r *forwardRules) data(frame *frames.DataFrame) bool {
	forwarded, request := r.find(frame.StreamId)
	if !forwarded {
		// Data before a pair is whole has no reader, and what follows must not pass for all of it.
		r.abandon(request, frame.StreamId)
	}
	return forwarded
}

func (*forwardRules) full() bool                 { return false }
func (*forwardRules) vital(frames.StreamId) bool { return false }

// find gives the request ID of a stream that is lone.
func (r *forwardRules) find(id frames.StreamId) (forwarded bool, request string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.forwarded[id] {
		return true, ""
	}
	for request, stream := range r.lone {
		if stream.id == id {
			return false, request
		}
	}
	return false, ""
}

// abandon resets a stream, if it is still lone. It gives no reason: kubectl hangs on text for a stream that it gave up.
func (r *forwardRules) abandon(request string, id frames.StreamId) {
	r.mu.Lock()
	stream := r.lone[request]
	if stream.id == id {
		stream.expiry.Stop()
		delete(r.lone, request)
	}
	r.mu.Unlock()
	if stream.id == id {
		r.reset(id)
	}
}

func (r *forwardRules) finished(id frames.StreamId) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.forwarded, id)
}
