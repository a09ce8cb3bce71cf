package podenv

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

const apiServerService = "kubernetes"

// serviceVariables returns the variables that describe the Services a pod sees.
func serviceVariables(m *podmodel.Model, sources Sources) (map[string]Value, error) {
	byName := sources.HasServices(m)
	if byName && slices.ContainsFunc(sources.Services, func(s *corev1.Service) bool { return isAPIServer(s) && s.Spec.ClusterIP == sources.APIHost }) {
		// A node in the cluster that was told no address knows only the ClusterIP.
		sources.APIHost = ""
	}
	services, err := withReachableAPIServer(sources)
	if err != nil {
		return nil, err
	}
	visible := map[string]*corev1.Service{}
	for _, s := range services {
		if s.Spec.ClusterIP == "" || s.Spec.ClusterIP == corev1.ClusterIPNone || len(s.Spec.Ports) == 0 {
			continue
		}
		if (m.ServiceVariables && s.Namespace == m.Namespace) || (isAPIServer(s) && visible[s.Name] == nil) {
			visible[s.Name] = s
		}
	}
	env := map[string]Value{}
	room := maxBytes
	// Two Services can yield one name; a fixed order keeps the result stable.
	for _, name := range slices.Sorted(maps.Keys(visible)) {
		s := visible[name]
		host := s.Spec.ClusterIP
		if byName && (sources.APIHost == "" || !isAPIServer(s)) {
			host = hostOf(m, s)
		}
		if room = addVariables(env, s, host, room); room < 0 {
			return nil, fmt.Errorf("%w with the variables for the namespace's %d Services; set enableServiceLinks to false", ErrTooLarge, len(visible))
		}
	}
	return env, nil
}

// hostOf returns a name for the Service that resolves in the pod.
func hostOf(m *podmodel.Model, s *corev1.Service) string {
	name := s.Name + "." + s.Namespace + ".svc"
	// Every API server's certificate has this name, but not every one has it with the cluster's domain.
	if isAPIServer(s) && m.DNS.Policy == corev1.DNSClusterFirst {
		return name
	}
	return name + "." + m.DNS.ClusterDomain
}

func isAPIServer(s *corev1.Service) bool {
	return s.Namespace == metav1.NamespaceDefault && s.Name == apiServerService
}

func withReachableAPIServer(sources Sources) ([]*corev1.Service, error) {
	if sources.APIHost == "" {
		return sources.Services, nil
	}
	port, err := strconv.ParseUint(cmp.Or(sources.APIPort, "443"), 10, 16)
	if err != nil {
		return nil, fmt.Errorf("the API server's port %q is not a port number", sources.APIPort)
	}
	return append(slices.DeleteFunc(slices.Clone(sources.Services), isAPIServer), &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: apiServerService},
		Spec:       corev1.ServiceSpec{ClusterIP: sources.APIHost, Ports: []corev1.ServicePort{{Name: "https", Port: int32(port)}}},
	}), nil
}

// addVariables returns the bytes of room that are left, and stops once they are fewer than none.
func addVariables(env map[string]Value, s *corev1.Service, host string, room int) int {
	prefix := variableName(s.Name)
	set := func(suffix, text string) {
		env[prefix+suffix] = Value{Text: text}
		room -= len(prefix) + len(suffix) + len(text) + bytesPerWord
	}
	set("_SERVICE_HOST", host)
	for i, port := range s.Spec.Ports {
		if room < 0 {
			break
		}
		number := strconv.Itoa(int(port.Port))
		protocol := string(cmp.Or(port.Protocol, corev1.ProtocolTCP))
		scheme := strings.ToLower(protocol)
		url := scheme + "://" + net.JoinHostPort(host, number)
		if i == 0 {
			set("_SERVICE_PORT", number)
			set("_PORT", url)
		}
		if port.Name != "" {
			set("_SERVICE_PORT_"+variableName(port.Name), number)
		}
		name := "_PORT_" + number + "_" + protocol
		set(name, url)
		set(name+"_PROTO", scheme)
		set(name+"_PORT", number)
		set(name+"_ADDR", host)
	}
	return room
}

func variableName(name string) string {
	return strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}
