package resolver

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// View is what the agent knows of the cluster. It outlasts the node's connections, and may hear from one before the pod arrives.
type View struct {
	proxy Proxy
	warn  func(message string)
	// nodeWait is the longest that a look-up waits for the node.
	nodeWait time.Duration

	mu sync.Mutex
	// namespace is the pod's, and neighbours are the Services in it.
	namespace              string
	namespaces, neighbours nameSet
	subscriptions          map[channel.ServiceName]*subscription
	// reserve has neighbours as the node last described them unasked.
	reserve []channel.Service
	// searches follow the cluster's own in the pod's search path. Each has a dot at both ends.
	searches []string
	// declared are the pod's ports by its spec, exposed by its images alone, targeted by the Services that select it, and taken by a bind that failed.
	declared, exposed, targeted, taken []channel.Port
	// node is nil while none is connected.
	node *Link
	// waiting counts the look-ups that wait for the node.
	waiting int
}

// NewView takes a function that raises an Event about one Service. It must not call the View.
func NewView(proxy Proxy, warn func(message string)) *View {
	return &View{proxy: proxy, warn: warn, nodeWait: 2 * time.Second, subscriptions: map[channel.ServiceName]*subscription{}}
}

// SetPod comes before the first look-up. Its ports are as in channel.Cluster.
func (v *View) SetPod(namespace string, owned, onlyExposed []channel.Port) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.namespace, v.exposed = namespace, onlyExposed
	v.declared = slices.DeleteFunc(slices.Clone(owned), func(p channel.Port) bool { return slices.Contains(onlyExposed, p) })
}

// SetSearches takes the domains that follow the cluster's own in the pod's search path.
func (v *View) SetSearches(domains []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.searches = nil
	for _, domain := range domains {
		v.searches = append(v.searches, "."+dns.CanonicalName(domain))
	}
}

func (v *View) laterSuffixes() []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.searches
}

// nameSet is nil until the node has sent it.
type nameSet map[string]struct{}

func (s nameSet) lacks(name string) bool {
	_, found := s[name]
	return s != nil && !found
}

func (s nameSet) with(changes *channel.NameChanges) nameSet {
	if changes == nil {
		return s
	}
	if changes.Reset || s == nil {
		s = nameSet{}
	}
	for _, name := range changes.Removed {
		delete(s, name)
	}
	for _, name := range changes.Added {
		s[name] = struct{}{}
	}
	return s
}

func (v *View) apply(news *channel.Discovery) {
	v.namespaces, v.neighbours = v.namespaces.with(news.Namespaces), v.neighbours.with(news.Neighbours)
	if news.Reserve != nil {
		v.reserve = *news.Reserve
	}
	if news.TargetedPorts != nil {
		v.targeted = *news.TargetedPorts
		for _, sub := range v.subscriptions {
			v.refresh(sub)
		}
	}
	for _, service := range news.Services {
		if sub := v.subscriptions[service.ServiceName]; sub != nil {
			v.learn(sub, service)
		}
	}
}

func (v *View) learn(sub *subscription, service channel.Service) {
	if len(service.SCTPPorts) > 0 && !slices.Equal(service.SCTPPorts, sub.service.SCTPPorts) {
		v.warnOf(service.ServiceName, fmt.Sprintf("its SCTP ports %v cannot be called, because a task forwards only TCP and UDP. "+
			"Run this pod on another node if it needs them", service.SCTPPorts))
	}
	if sub.service = service; !sub.known {
		sub.known = true
		close(sub.answered)
	}
	v.refresh(sub)
}

func (v *View) lacksNamespace(namespace string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return namespace != "" && v.namespaces.lacks(namespace)
}

func (v *View) lacksNeighbour(name channel.ServiceName) bool {
	return name.Namespace == v.namespace && v.neighbours.lacks(name.Name)
}

// reserved returns nil if the reserve lacks the Service.
func (v *View) reserved(name channel.ServiceName) *channel.Service {
	if i := slices.IndexFunc(v.reserve, func(s channel.Service) bool { return s.ServiceName == name }); i >= 0 {
		return &v.reserve[i]
	}
	return nil
}

func (v *View) podNamespace() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.namespace
}

// knows reports whether the node has said what a Service is.
func (v *View) knows(name channel.ServiceName) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	sub := v.subscriptions[name]
	return sub != nil && sub.known
}

// failing reports whether a name at or below a Service may exist, and yet cannot be answered.
func (v *View) failing(n name) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	switch sub := v.subscriptions[n.service]; {
	case v.namespaces.lacks(n.service.Namespace), v.lacksNeighbour(n.service):
		return false
	case sub == nil:
		return !v.node.answers() && v.reserved(n.service) == nil
	default:
		return !sub.known || n.kind == kindService && sub.unreachable && hasClusterIP(sub.service)
	}
}

// service returns the last word on a Service, and at the first look-up asks the node for it.
// If the node does not answer, the reserve's word stands until it does.
func (v *View) service(name channel.ServiceName) (service channel.Service, known bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.lacksNeighbour(name) {
		return channel.Service{ServiceName: name, Missing: true}, true
	}
	now := time.Now()
	sub := v.subscriptions[name]
	if sub == nil {
		if sub = v.subscribe(name, now); sub == nil {
			return service, false
		}
	}
	if sub.usedAt = now; !sub.known {
		v.awaitNode(sub.answered)
	}
	if !sub.known {
		if reserved := v.reserved(name); reserved != nil {
			v.learn(sub, *reserved)
		}
	}
	return sub.service, sub.known
}

// namesOf returns an address's names in the cluster, without the domain.
func (v *View) namesOf(address netip.Addr) []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	if address.IsLoopback() {
		for name, sub := range v.subscriptions {
			if sub.address == address {
				return []string{name.Name + "." + name.Namespace + ".svc"}
			}
		}
		return nil
	}
	question := v.node.askNames(address)
	if question == nil {
		return nil
	}
	v.awaitNode(question.answered)
	return question.names
}
