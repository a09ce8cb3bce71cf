package reach

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

// maxScannedBytes bounds the text that is searched for one pod. The spec comes before the ConfigMaps.
const maxScannedBytes = 256 << 10

// way is how a text refers to a Service.
type way int

const (
	byName way = iota
	byVariable
	byClusterIP
)

// mention is the first place at which one word refers to a Service.
type mention struct {
	way         way
	field, word string
	// service is nil for a name in the cluster's domain that is no known Service's.
	service *corev1.Service
}

// text is one value in which a pod may name a host. Its label says what it is for: a variable's name, or the argument before it.
type text struct{ field, label, value string }

// texts never yields a Secret's value.
func texts(m *podmodel.Model, configMaps map[string]*corev1.ConfigMap) iter.Seq[text] {
	return func(yield func(text) bool) {
		room := maxScannedBytes
		add := func(field, label, value string) {
			// A list of hosts that bypass a proxy is no list of hosts that are called.
			if room <= 0 || strings.EqualFold(label, "no_proxy") {
				return
			}
			if len(value) > room {
				value = strings.TrimRightFunc(value[:room], inWord)
				room = 0
			}
			if room -= len(value) + 1; !yield(text{field, label, value}) {
				room = 0
			}
		}
		addWords := func(field string, words []string) {
			previous := ""
			for _, word := range words {
				add(field, previous, word)
				previous = word
			}
		}
		for _, alias := range m.HostAliases {
			add("spec.hostAliases", "", alias.IP)
		}
		for _, c := range m.Containers {
			in := fmt.Sprintf(" of container %.63q", c.Name)
			for _, env := range c.Env {
				add(fmt.Sprintf("env %.63s%s", env.Name, in), env.Name, env.Value)
			}
			addWords("command"+in, c.Command)
			addWords("args"+in, c.Args)
			for _, call := range c.Calls() {
				add(call.Field+in, "host", call.Host)
				addWords(call.Field+in, call.Command)
			}
		}
		for _, name := range m.References.ConfigMaps {
			if configMap := configMaps[name]; configMap != nil && room > 0 {
				field := fmt.Sprintf("ConfigMap %.253q", name)
				for _, key := range slices.Sorted(maps.Keys(configMap.Data)) {
					add(field, key, configMap.Data[key])
				}
			}
		}
	}
}

func inWord(r rune) bool {
	return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '.' || r == '-' || r == '_'
}

// word could be a host, an address or a variable. before and after are the rest of its line, and previous is the word or the label before it.
type word struct{ text, previous, before, after string }

// words passes over lines that are comments.
func (t text) words(yield func(word) bool) {
	previous := t.label
	for line := range strings.Lines(t.value) {
		if strings.HasPrefix(strings.TrimSpace(line), "#") {
			continue
		}
		for start := 0; start < len(line); start++ {
			end := start
			for end < len(line) && inWord(rune(line[end])) {
				end++
			}
			if end == start {
				continue
			}
			if end-start <= validation.DNS1123SubdomainMaxLength && !yield(word{line[start:end], previous, line[:start], line[end:]}) {
				return
			}
			previous, start = line[start:end], end
		}
	}
}

// withVariables returns the word with the references, such as $(NAMESPACE), that lead up to it.
func (w word) withVariables() string {
	if w.text[0] != '.' {
		return w.text
	}
	near := w.before[max(0, len(w.before)-validation.DNS1123LabelMaxLength):]
	rest := strings.TrimRightFunc(near, func(r rune) bool { return inWord(r) || strings.ContainsRune("$(){}", r) })
	return near[len(rest):] + w.text
}

var hostLabels = []string{"host", "hosts", "hostname", "addr", "address", "endpoint", "_server", "--server"}

// standsForHost tells the Service redis from the program redis and the image redis:7.
func (w word) standsForHost(s *corev1.Service) bool {
	label := strings.ToLower(w.previous[max(0, len(w.previous)-len("hostname")):])
	if strings.HasSuffix(w.before, "://") || strings.HasSuffix(w.before, "@") || label == "-h" ||
		slices.ContainsFunc(hostLabels, func(suffix string) bool { return strings.HasSuffix(label, suffix) }) {
		// What comes before an @ is a login.
		rest := strings.TrimLeftFunc(strings.TrimPrefix(w.after, ":"), inWord)
		return !strings.HasPrefix(rest, "@") && !strings.HasPrefix(w.after, "://") && !strings.HasPrefix(w.after, ":$")
	}
	rest, found := strings.CutPrefix(w.after, ":")
	port, err := strconv.ParseUint(rest[:len(rest)-len(strings.TrimLeftFunc(rest, inWord))], 10, 16)
	return found && err == nil && slices.ContainsFunc(s.Spec.Ports, func(p corev1.ServicePort) bool { return p.Port == int32(port) })
}

// recognise says how a word refers to a Service, if it does.
func (s *Survey) recognise(w word) (_ way, _ *corev1.Service, found bool) {
	if first := w.text[0]; first >= '0' && first <= '9' {
		// An address with a prefix length is a range.
		isRange := len(w.after) > 1 && w.after[0] == '/' && w.after[1] >= '0' && w.after[1] <= '9' && !strings.HasSuffix(w.before, "/")
		if service := s.sources.ServiceWithIP(w.text); service != nil && !isRange {
			return byClusterIP, service, true
		}
	}
	if prefix, isVariable := strings.CutSuffix(w.text, "_SERVICE_HOST"); isVariable {
		service := s.service(s.model.Namespace, strings.ToLower(strings.ReplaceAll(prefix, "_", "-")))
		// The API server's variable has an address of its own.
		return byVariable, service, service != nil && s.model.ServiceVariables && (service.Namespace != metav1.NamespaceDefault || service.Name != "kubernetes")
	}
	name := strings.ToLower(strings.TrimSuffix(w.text, "."))
	name = strings.TrimSuffix(name, "."+cmp.Or(s.model.DNS.ClusterDomain, podmodel.DefaultClusterDomain))
	if rest, qualified := strings.CutSuffix(name, ".svc"); qualified {
		labels := strings.Split(rest, ".")
		last := len(labels) - 1
		if last == 0 || labels[last-1] == "" {
			// The rest of the name may come from a variable, as in db.$(NAMESPACE).svc.
			return byName, nil, strings.HasSuffix(w.before, ")") || strings.HasSuffix(w.before, "}")
		}
		return byName, s.service(labels[last], labels[last-1]), true
	}
	first, second, _ := strings.Cut(name, ".")
	service := s.service(cmp.Or(second, s.model.Namespace), first)
	if headless := s.service(s.model.Namespace, second); service == nil && headless != nil && headless.Spec.ClusterIP == corev1.ClusterIPNone {
		service = headless
	}
	return byName, service, service != nil && w.standsForHost(service)
}

func (s *Survey) service(namespace, name string) *corev1.Service {
	return s.services[types.NamespacedName{Namespace: namespace, Name: name}]
}

func (s *Survey) findMentions() {
	for _, server := range s.model.DNS.Config.Nameservers {
		if service := s.sources.ServiceWithIP(server); service != nil && (s.noServices != "" || !s.sources.IsClusterDNS(server)) {
			s.mentions = append(s.mentions, mention{byClusterIP, "spec.dnsConfig.nameservers", server, service})
		}
	}
	seen := map[string]bool{}
	for t := range texts(s.model, s.sources.ConfigMaps) {
		for w := range t.words {
			if seen[w.text] {
				continue
			}
			if way, service, found := s.recognise(w); found {
				seen[w.text] = true
				s.mentions = append(s.mentions, mention{way, t.field, w.withVariables(), service})
			}
		}
	}
}
