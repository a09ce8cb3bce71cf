// Package reach says which of a pod's calls to Services cannot work from a task, or work differently.
// It judges by what the spec and its ConfigMaps name, and does no I/O.
package reach

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/payload"
)

// Reason is that of the Events which carry the notices.
const Reason = "ServiceAccessLimited"

// maxListed keeps a notice within an Event's length.
const maxListed = 4

const ownsDNSPort = "the pod has port 53, which the launcher needs for answering names, so it runs without Services; use another port"

// Survey is what one pod's spec says about Services.
type Survey struct {
	model    *podmodel.Model
	sources  payload.Sources
	services map[types.NamespacedName]*corev1.Service
	// owned has the pod's ports, and onlyExposed those of them that only an image names.
	owned, onlyExposed map[channel.Port]bool
	// noServices says why the pod runs without Services, and the fix. It is empty if the pod has them.
	noServices string
	mentions   []mention
}

// Notices returns a sentence for each kind of trouble that the pod's own words show.
func Notices(m *podmodel.Model, sources payload.Sources) []string { return Read(m, sources).Notices() }

// Read surveys a pod. It knows only the Services that the sources have.
func Read(m *podmodel.Model, sources payload.Sources) *Survey {
	s := &Survey{model: m, sources: sources, services: map[types.NamespacedName]*corev1.Service{}, owned: map[channel.Port]bool{}}
	owned := m.OwnedPorts(sources.Images)
	s.onlyExposed = map[channel.Port]bool{}
	for _, port := range m.OnlyExposed(owned) {
		s.onlyExposed[port] = true
	}
	for _, service := range sources.Services {
		s.services[types.NamespacedName{Namespace: service.Namespace, Name: service.Name}] = service
		for _, port := range s.targetedBy(service) {
			owned = append(owned, port)
			delete(s.onlyExposed, port)
		}
	}
	for _, port := range owned {
		s.owned[port] = true
	}
	s.noServices = whyNoServices(m, sources, owned)
	s.findMentions()
	// A caller may keep the surveys of many pods.
	s.services = nil
	return s
}

func whyNoServices(m *podmodel.Model, sources payload.Sources, owned []channel.Port) string {
	switch {
	case !m.Wrapped:
		return "a plain task has no Services; run the pod with the launcher"
	case m.DNS.ClusterDomain == "":
		return "the node runs with --services=false; turn Services on"
	case m.DNS.OptedOut:
		return "the annotation " + podmodel.ServicesAnnotation + " turns Services off; remove it"
	case m.DNS.Policy == corev1.DNSDefault:
		return "a pod with dnsPolicy Default has no Services; use ClusterFirst"
	case !sources.AsksClusterDNS(m):
		return "a pod with dnsPolicy None has Services only if it asks the cluster's DNS; add svc." + m.DNS.ClusterDomain + " to dnsConfig.searches"
	case sources.WithoutServices:
		return "the node cannot provide Services; run fargate-kubelet doctor"
	case podmodel.HasDNSPort(owned):
		return ownsDNSPort
	}
	return ""
}

// Named returns the known Services that the pod refers to by a name or a variable, once each.
func (s *Survey) Named() (services []*corev1.Service) {
	seen := map[*corev1.Service]bool{nil: true}
	for _, m := range s.mentions {
		if m.way != byClusterIP && !seen[m.service] {
			seen[m.service] = true
			services = append(services, m.service)
		}
	}
	return services
}

// Notices returns a sentence for each kind of trouble that the pod's own words show.
func (s *Survey) Notices() (notices []string) {
	var addresses, names []string
	for _, m := range s.mentions {
		switch {
		case m.way == byClusterIP:
			addresses = append(addresses, fmt.Sprintf("%s of Service %s (in %s)", m.word, s.nameOf(m.service), m.field))
		// Under Default, names do not resolve on a kubelet either.
		case m.way == byVariable || s.model.DNS.Policy != corev1.DNSDefault:
			names = append(names, fmt.Sprintf("%s (in %s)", m.word, m.field))
		}
	}
	switch {
	case s.noServices == "":
		notices = append(s.clashes(s.Named(), "it calls"), s.unforwarded(s.Named())...)
	case len(names) > 0:
		notices = append(notices, fmt.Sprintf("the pod cannot reach %s: %s.", list(names), s.noServices))
	case s.noServices == ownsDNSPort:
		notices = append(notices, ownsDNSPort+".")
	}
	if len(addresses) > 0 {
		notices = append(notices, fmt.Sprintf("a task cannot reach a ClusterIP, and the pod names %s; use the Service's name.", list(addresses)))
	}
	return notices
}

// unforwarded has one sentence for the Services that have a port which no agent forwards.
func (s *Survey) unforwarded(services []*corev1.Service) []string {
	var names []string
	for _, service := range services {
		if hasClusterIP(service) && slices.ContainsFunc(service.Spec.Ports, isSCTP) {
			names = append(names, s.nameOf(service))
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("the pod cannot call the SCTP ports of Service %s: a task forwards only TCP and UDP; run it on another node if it needs them.", list(names))}
}

// IfCalled says what would become of calls that the spec does not show, because the names are built into an image.
func (s *Survey) IfCalled(services []*corev1.Service) []string {
	if s.noServices != "" {
		return nil
	}
	return s.clashes(s.others(services), "if it calls")
}

// Assumption names the Services that a pod without Services is taken not to call. It is empty for any other pod.
func (s *Survey) Assumption(services []*corev1.Service) string {
	var names []string
	for _, service := range s.others(services) {
		names = append(names, s.nameOf(service))
	}
	if s.noServices == "" || len(names) == 0 || s.model.DNS.Policy == corev1.DNSDefault {
		return ""
	}
	return fmt.Sprintf("no image has the name of Service %s built in: %s.", list(names), s.noServices)
}

// others leaves out the Services of other namespaces, and those that select the pod itself.
func (s *Survey) others(services []*corev1.Service) []*corev1.Service {
	return slices.DeleteFunc(slices.Clone(services), func(service *corev1.Service) bool {
		return service.Namespace != s.model.Namespace || Selects(service, s.sources.Pod)
	})
}

func (s *Survey) nameOf(service *corev1.Service) string {
	if service.Namespace == s.model.Namespace {
		return fmt.Sprintf("%.63s", service.Name)
	}
	return fmt.Sprintf("%.63s.%.63s", service.Name, service.Namespace)
}

func list(items []string) string {
	text := strings.Join(items[:min(len(items), maxListed)], ", ")
	if more := len(items) - maxListed; more > 0 {
		text += fmt.Sprintf(" and %d more", more)
	}
	return text
}
