package explain

import (
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/fargate-kubelet/fargate-kubelet/cmd/fargate-kubelet/internal/explain/manifest"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/payload"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/reach"
)

// serviceSurveys finds what each workload of a file would meet when it calls the file's Services.
type serviceSurveys struct {
	file        *manifest.File
	byClusterIP map[netip.Addr]*corev1.Service
	// byWorkload is keyed by the index in the report.
	byWorkload map[int]*reach.Survey
}

func newServiceSurveys(file *manifest.File) *serviceSurveys {
	s := &serviceSurveys{file, map[netip.Addr]*corev1.Service{}, map[int]*reach.Survey{}}
	for _, service := range file.Services {
		for _, text := range append([]string{service.Spec.ClusterIP}, service.Spec.ClusterIPs...) {
			if address, err := netip.ParseAddr(text); err == nil {
				s.byClusterIP[address] = service
			}
		}
		numberTargets(service, file.Workloads)
	}
	return s
}

// numberTargets replaces each named targetPort with its number in the first workload that the Service selects.
func numberTargets(service *corev1.Service, workloads []manifest.Workload) {
	i := slices.IndexFunc(workloads, func(w manifest.Workload) bool { return w.Pod != nil && reach.Selects(service, w.Pod) })
	if i < 0 {
		return
	}
	for j := range service.Spec.Ports {
		if target := &service.Spec.Ports[j].TargetPort; target.StrVal != "" {
			if number := reach.NamedPort(workloads[i].Pod, target.StrVal); number != 0 {
				*target = intstr.FromInt32(number)
			}
		}
	}
}

func (s *serviceSurveys) add(index int, pod *corev1.Pod, m *podmodel.Model) {
	var sources payload.Sources
	sources.Pod, sources.Services = pod, s.file.Services
	sources.ConfigMaps = named(s.file.ConfigMaps, m.Namespace, m.References.ConfigMaps)
	sources.ServiceAt = func(address netip.Addr) *corev1.Service { return s.byClusterIP[address] }
	s.byWorkload[index] = reach.Read(m, sources)
}

// report adds the findings to the workloads. The name of a Service that none of them mentions may be built into any of their images.
func (s *serviceSurveys) report(workloads []explanation) {
	mentioned := map[*corev1.Service]bool{}
	for _, survey := range s.byWorkload {
		for _, service := range survey.Named() {
			mentioned[service] = true
		}
	}
	unmentioned := slices.DeleteFunc(slices.Clone(s.file.Services), func(service *corev1.Service) bool { return mentioned[service] })
	for index, survey := range s.byWorkload {
		e := &workloads[index]
		e.Different = slices.Concat(e.Different, survey.Notices(), survey.IfCalled(unmentioned))
		// A file that passes some names to its pods most likely passes all that they use.
		if text := survey.Assumption(unmentioned); text != "" && len(mentioned) == 0 {
			e.assume("%s", text)
		}
	}
}
