package discovery

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// Subscriber is what one connection's agent has asked for, and what it has been told. It has no goroutine.
type Subscriber struct {
	directory *Directory
	namespace string
	reach     families
	wake      func()

	mu     sync.Mutex
	closed bool
	// namespaces, neighbourhood and reserve are nil until Begin.
	namespaces    *feed[nameSet]
	neighbourhood *feed[neighbourhood]
	reserve       *subscription
	subscriptions map[channel.ServiceName]*subscription
	reverse       []netip.Addr
	// lapsed says that Lapse has told of the present refusal.
	lapsed bool

	// telling is held for the whole of a Tell, and guards told.
	telling sync.Mutex
	told    struct {
		namespaces, neighbours int
		// ports, which is nil at first, came from neighbourhood and labels.
		ports         []channel.Port
		neighbourhood *neighbourhood
		labels        map[string]string
	}
}

type subscription struct {
	feed *feed[News]
	told atomic.Pointer[News]
}

// NewSubscriber is for a task with these addresses. It calls wake, which must not block, when Tell may have news.
func (d *Directory) NewSubscriber(namespace string, addresses []string, wake func()) *Subscriber {
	return &Subscriber{directory: d, namespace: namespace, reach: familiesOf(addresses), wake: wake}
}

// Begin says that the agent's pod has a Cluster. Until then Tell has nothing for it.
func (s *Subscriber) Begin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.directory; s.namespaces == nil && !s.closed {
		s.namespaces, s.neighbourhood = d.namespaceFeeds.join(struct{}{}, s), d.neighbourhoodFeeds.join(s.namespace, s)
		s.reserve = &subscription{feed: d.reserveFeeds.join(reserveView{s.namespace, s.reach}, s)}
		s.wake()
	}
}

// Take notes an agent's Interest. It drops what is past the channel's limits, and names that no Service could have.
func (s *Subscriber) Take(interest *channel.Interest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	for _, name := range interest.Unsubscribe {
		s.unsubscribe(name)
	}
	for _, name := range interest.Subscribe {
		s.subscribe(name)
	}
	for _, address := range interest.Reverse {
		if address.IsValid() && address.Zone() == "" && len(s.reverse) < channel.MaxReverse {
			s.reverse = append(s.reverse, address)
		}
	}
	s.wake()
}

func (s *Subscriber) subscribe(name channel.ServiceName) {
	if held := s.subscriptions[name]; held != nil {
		held.told.Store(nil)
		return
	}
	if len(s.subscriptions) >= channel.MaxSubscriptions || max(len(name.Namespace), len(name.Name)) > validation.DNS1123LabelMaxLength {
		return
	}
	if s.subscriptions == nil {
		s.subscriptions = map[channel.ServiceName]*subscription{}
	}
	s.subscriptions[name] = &subscription{feed: s.directory.serviceFeeds.join(view{name, s.reach}, s)}
	s.directory.cfg.Metrics.ServiceSubscriptions.Inc()
}

func (s *Subscriber) unsubscribe(name channel.ServiceName) {
	if s.subscriptions[name] != nil {
		delete(s.subscriptions, name)
		s.directory.serviceFeeds.leave(view{name, s.reach}, s)
		s.directory.cfg.Metrics.ServiceSubscriptions.Dec()
	}
}

// Close ends the subscriptions.
func (s *Subscriber) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.subscriptions {
		s.unsubscribe(name)
	}
	if s.namespaces != nil {
		s.directory.namespaceFeeds.leave(struct{}{}, s)
		s.directory.neighbourhoodFeeds.leave(s.namespace, s)
		s.directory.reserveFeeds.leave(reserveView{s.namespace, s.reach}, s)
	}
	s.closed, s.namespaces, s.neighbourhood, s.reserve = true, nil, nil, nil
}

// Lapse returns ErrOff or ErrDenied, once each time that the node stops keeping a pod's Services current.
func (s *Subscriber) Lapse() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.namespaces == nil {
		return nil
	}
	cause, known := s.directory.refusal(), s.lapsed
	if s.lapsed = cause != nil; known {
		return nil
	}
	return cause
}

// Tell sends the newest state of all that the agent lacks, and reports whether it could. It sends nothing from caches
// that are not current, in which a Service would seem to be missing. Once send has failed, the Subscriber is of no more use.
func (s *Subscriber) Tell(newestPod func() *corev1.Pod, send func(News) error) (told bool) {
	s.telling.Lock()
	defer s.telling.Unlock()
	s.mu.Lock()
	if s.namespaces == nil || !s.directory.health.Load().current {
		s.mu.Unlock()
		return false
	}
	namespaces, neighbourhood, subscriptions, reverse := s.namespaces, s.neighbourhood, slices.Collect(maps.Values(s.subscriptions)), s.reverse
	subscriptions, s.reverse = append(subscriptions, s.reserve), nil
	s.mu.Unlock()

	for _, frame := range s.surroundings(newestPod(), namespaces.newest(), neighbourhood.newest()) {
		if send(News{Frame: frame}) != nil {
			return false
		}
	}
	for _, one := range subscriptions {
		if news := one.feed.newest(); one.told.Swap(news) != news && send(*news) != nil {
			return false
		}
	}
	for _, address := range reverse {
		if send(News{Frame: encode(channel.Discovery{Pointers: []channel.Pointer{s.directory.pointer(address)}})}) != nil {
			return false
		}
	}
	return true
}

// surroundings returns what is due of the parts that an agent gets unasked. The ports come
// first, so that the agent knows which not to bind before it hears of the Service that targets them.
func (s *Subscriber) surroundings(pod *corev1.Pod, namespaces *nameSet, near *neighbourhood) (frames [][]byte) {
	told := &s.told
	if told.neighbourhood != near || !maps.Equal(told.labels, pod.Labels) {
		ports := near.selectors.targetedPorts(pod)
		if told.ports == nil || !slices.Equal(told.ports, ports) {
			frames = append(frames, encode(channel.Discovery{TargetedPorts: &ports}))
		}
		told.ports, told.neighbourhood, told.labels = ports, near, pod.Labels
	}
	if told.namespaces != namespaces.edition {
		frames, told.namespaces = append(frames, namespaces.since(told.namespaces)), namespaces.edition
	}
	if told.neighbours != near.names.edition {
		frames, told.neighbours = append(frames, near.names.since(told.neighbours)), near.names.edition
	}
	return frames
}
