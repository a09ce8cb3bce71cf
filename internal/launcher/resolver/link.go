package resolver

import (
	"net/netip"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	// maxWaiting bounds the look-ups that wait for the node. One more fails at once.
	maxWaiting = 1024
	// maxReverse bounds the addresses that the node has yet to name.
	maxReverse = 32
)

// Link is the View's side of one control connection. The View's lock guards it.
type Link struct {
	view   *View
	wake   chan struct{}
	closed chan struct{}
	// heard is set by the first Discovery. A node that sends none, such as an older one, is asked nothing.
	heard bool
	// stalled holds from a wait that ran out until the node's next word, so that a dead connection costs one wait.
	stalled     bool
	unsubscribe []channel.ServiceName
	reverse     map[netip.Addr]*reverseQuestion
}

type reverseQuestion struct {
	sent     bool
	answered chan struct{}
	names    []string
}

// Connect begins a connection, in place of any earlier one.
func (v *View) Connect() *Link {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.node = &Link{view: v, wake: make(chan struct{}, 1), closed: make(chan struct{}), reverse: map[netip.Addr]*reverseQuestion{}}
	return v.node
}

// Close fails the look-ups that wait on this connection.
func (l *Link) Close() {
	l.view.mu.Lock()
	defer l.view.mu.Unlock()
	if close(l.closed); l.view.node == l {
		l.view.node = nil
	}
}

// Receive takes the node's news.
func (l *Link) Receive(news *channel.Discovery) {
	l.view.mu.Lock()
	defer l.view.mu.Unlock()
	if l.view.node != l {
		return
	}
	if l.stalled = false; !l.heard {
		l.heard = true
		l.notify()
	}
	l.view.apply(news)
	for _, pointer := range news.Pointers {
		if question := l.reverse[pointer.Address]; question != nil {
			question.names = pointer.Names
			close(question.answered)
			delete(l.reverse, pointer.Address)
		}
	}
}

// SendInterests sends what the look-ups ask of the node, until the Link is closed or send fails.
func (l *Link) SendInterests(send func(*channel.Interest) error) error {
	for {
		select {
		case <-l.closed:
			return nil
		case <-l.wake:
		}
		for _, interest := range l.takeInterests() {
			if err := send(interest); err != nil {
				return err
			}
		}
	}
}

// takeInterests puts what ends in a message of its own. That makes room on the node first, and keeps each within MaxToNode.
func (l *Link) takeInterests() (interests []*channel.Interest) {
	l.view.mu.Lock()
	defer l.view.mu.Unlock()
	if l.view.node != l {
		return nil
	}
	if len(l.unsubscribe) > 0 {
		interests, l.unsubscribe = append(interests, &channel.Interest{Unsubscribe: l.unsubscribe}), nil
	}
	var next channel.Interest
	for name, sub := range l.view.subscriptions {
		if sub.sentOn != l {
			sub.sentOn, next.Subscribe = l, append(next.Subscribe, name)
		}
	}
	for address, question := range l.reverse {
		if !question.sent {
			question.sent, next.Reverse = true, append(next.Reverse, address)
		}
	}
	if len(next.Subscribe)+len(next.Reverse) > 0 {
		interests = append(interests, &next)
	}
	return interests
}

func (l *Link) answers() bool { return l != nil && l.heard }

func (l *Link) notify() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// askNames returns nil if the node cannot be asked.
func (l *Link) askNames(address netip.Addr) *reverseQuestion {
	if !l.answers() {
		return nil
	}
	if l.reverse[address] == nil && len(l.reverse) < maxReverse {
		l.reverse[address] = &reverseQuestion{answered: make(chan struct{})}
		l.notify()
	}
	return l.reverse[address]
}

// awaitNode gives up the lock while it waits for an answer. It does not wait for a node that will not give one.
func (v *View) awaitNode(answered <-chan struct{}) {
	node := v.node
	if !node.answers() || node.stalled || v.waiting >= maxWaiting {
		return
	}
	v.waiting++
	v.mu.Unlock()
	timeout := time.NewTimer(v.nodeWait)
	defer timeout.Stop()
	var late bool
	select {
	case <-answered:
	case <-node.closed:
	case <-timeout.C:
		late = true
	}
	v.mu.Lock()
	v.waiting--
	node.stalled = node.stalled || late
}
