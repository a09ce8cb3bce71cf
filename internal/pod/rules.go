package pod

import (
	"fmt"
	"iter"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
)

// support says what becomes of a field on Fargate.
type support int

const (
	// fieldWorks is for fields that work as on any node, or are not a node's business.
	fieldWorks support = iota
	// fieldDiffers lets the pod run, with a notice.
	fieldDiffers
	// fieldNeedsLauncher makes a plain pod wait.
	fieldNeedsLauncher
	// fieldImpossible makes any pod wait.
	fieldImpossible
)

const (
	needsLauncherText = "not supported in a plain task"
	impossibleText    = "not possible on Fargate"

	// maxPathsShown keeps a status readable when one fault is repeated at length.
	maxPathsShown = 25
	// A pod with more containers is refused for that, and the rest are not looked at.
	maxContainersReviewed = 32
	// No registry takes a name of half this length, and parsing one is slow.
	maxImageName = 2 << 10
)

// row is one line of the table of fields. A field has a row for each way in which its values are treated.
type row struct {
	path    string
	support support
	// why says what happens, and to which values. fix says what to do about it.
	why, fix string
}

// scope says which pods a rule is for.
type scope int

const (
	allPods scope = iota
	plainPods
	wrappedPods
)

func (s scope) covers(wrapped bool) bool { return s == allPods || (s == wrappedPods) == wrapped }

// rule is a row whose path is relative to a T, with the test for the values that it covers.
// A rule without a test appears only in docs/pod-fields.md.
type rule[T any] struct {
	row
	applies func(T) bool
	scope   scope
}

func (r rule[T]) whenPlain() rule[T] {
	r.scope = plainPods
	return r
}

func (r rule[T]) whenWrapped() rule[T] {
	r.scope = wrappedPods
	return r
}

func works[T any](path, how string) rule[T] { return rule[T]{row: row{path: path, why: how}} }

// supported is works for several paths.
func supported[T any](why string, paths ...string) []rule[T] {
	rules := make([]rule[T], len(paths))
	for i, path := range paths {
		rules[i] = works[T](path, why)
	}
	return rules
}

func different[T any](path, why string, applies func(T) bool) rule[T] {
	return rule[T]{row{path, fieldDiffers, why, ""}, applies, allPods}
}

func needsLauncher[T any](path, why, fix string, applies func(T) bool) rule[T] {
	return rule[T]{row{path, fieldNeedsLauncher, why, fix}, applies, plainPods}
}

func impossible[T any](path, why, fix string, applies func(T) bool) rule[T] {
	return rule[T]{row{path, fieldImpossible, why, fix}, applies, allPods}
}

// finding is one explanation and all the paths that it applies to.
type finding struct {
	support  support
	why, fix string
	paths    []string
}

type findings struct {
	wrapped bool
	list    []finding
}

func (fs *findings) add(f row) {
	for i := range fs.list {
		if known := &fs.list[i]; known.support == f.support && known.why == f.why && known.fix == f.fix {
			known.paths = append(known.paths, f.path)
			return
		}
	}
	fs.list = append(fs.list, finding{f.support, f.why, f.fix, []string{f.path}})
}

// sentences puts each finding into words. howToWrap says how a plain pod could get the launcher.
func (fs *findings) sentences(howToWrap string) (notices, faults []string) {
	for _, f := range fs.list {
		paths := strings.Join(f.paths[:min(len(f.paths), maxPathsShown)], ", ")
		if more := len(f.paths) - maxPathsShown; more > 0 {
			paths += fmt.Sprintf(" and %d more", more)
		}
		switch f.support {
		case fieldNeedsLauncher:
			faults = append(faults, fmt.Sprintf("%s: %s (%s); %s, or %s.", paths, needsLauncherText, f.why, howToWrap, f.fix))
		case fieldImpossible:
			faults = append(faults, fmt.Sprintf("%s: %s (%s); %s.", paths, impossibleText, f.why, f.fix))
		default:
			notices = append(notices, fmt.Sprintf("%s: %s.", paths, f.why))
		}
	}
	return notices, faults
}

func apply[T any](found *findings, prefix string, rules []rule[T], subject T) {
	for _, r := range rules {
		if r.applies != nil && r.scope.covers(found.wrapped) && r.applies(subject) {
			found.add(row{prefix + r.path, r.support, r.why, r.fix})
		}
	}
}

func applyEach[T any](found *findings, list string, rules []rule[*T], subjects []T) {
	for i := range subjects {
		apply(found, fmt.Sprintf("%s[%d].", list, i), rules, &subjects[i])
	}
}

// reviewed yields the containers that are checked, each with the beginning of its fields' paths.
func reviewed(p *corev1.Pod, m *Model) iter.Seq2[string, Container] {
	return func(yield func(string, Container) bool) {
		for i, c := range m.Containers[:min(len(m.Containers), maxContainersReviewed)] {
			list := "initContainers"
			if c.Role == App {
				list, i = "containers", i-len(p.Spec.InitContainers)
			}
			if !yield(fmt.Sprintf("spec.%s[%d].", list, i), c) {
				return
			}
		}
	}
}

// checkFields applies the table of fields, and the checks whose messages hold the pod's own figures.
func checkFields(p *corev1.Pod, m *Model, opts Options) *findings {
	found := &findings{wrapped: m.Wrapped}
	apply(found, "", podRules, wholePod{p, m})
	if p.Spec.SecurityContext != nil {
		apply(found, "spec.securityContext.", podSecurityRules, p.Spec.SecurityContext)
	}
	applyEach(found, "spec.volumes", volumeRules, p.Spec.Volumes)
	applyEach(found, "spec.volumes", emptyDirRules, emptyDirFactsOf(p, m))
	for path, c := range reviewed(p, m) {
		apply(found, path, containerRules, c)
		apply(found, path+"securityContext.", containerSecurityRules, c.Security)
		applyEach(found, path+"ports", portRules, c.Ports)
		applyEach(found, path+"env", envRules, c.Env)
		applyEach(found, path+"envFrom", envFromRules, c.EnvFrom)
		applyEach(found, path+"volumeMounts", mountRules, mountFactsOf(m, c))
		if m.Wrapped {
			checkWrapped(found, path, c, opts.Launcher.AgentPort())
		}
	}
	checkSize(found, p, m)
	return found
}

func checkWrapped(found *findings, path string, c Container, agentPort int32) {
	for i, p := range c.Ports {
		if p.ContainerPort == agentPort && p.Protocol != corev1.ProtocolUDP {
			found.add(row{fmt.Sprintf("%sports[%d].containerPort", path, i), fieldImpossible,
				fmt.Sprintf("the launcher's agent listens on port %d", agentPort), useAnotherPort})
		}
	}
	if why, fix := checkNesting(c); why != "" {
		found.add(row{path + "volumeMounts", fieldImpossible, why, fix})
	}
}

func checkSize(found *findings, p *corev1.Pod, m *Model) {
	if m.TooLarge != nil {
		path := "spec.containers[*].resources"
		if p.Spec.Resources != nil {
			path = "spec.resources"
		}
		found.add(row{path, fieldImpossible, m.TooLarge.Error(), "lower the limits and requests, or " + useAnotherNode})
		return
	}
	for path, c := range reviewed(p, m) {
		if asked := c.askedMemoryMiB(); c.MemoryLimitMiB == 0 && asked > 0 && asked < m.Size.MemoryMiB {
			found.add(row{path: path + "resources.limits.memory", support: fieldDiffers, why: fmt.Sprintf(
				"the task's %d MiB is the limit instead, because ECS needs all containers' limits to fit in the task together", m.Size.MemoryMiB)})
		}
	}
}

func checkImageNames(p *corev1.Pod, m *Model) (faults []string) {
	for path, c := range reviewed(p, m) {
		if err := checkImageName(c.Image); err != nil {
			faults = append(faults, fmt.Sprintf("%simage: couldn't parse image name %.300q: %.300v.", path, c.Image, err))
		}
	}
	return faults
}

// checkUsers finds what runAsNonRoot forbids in the spec itself. An image's user is checked once the image is read.
func checkUsers(p *corev1.Pod, m *Model) (faults []string) {
	for _, c := range reviewed(p, m) {
		if err := c.CheckNonRoot(p, c.Identity(nil)); err != nil {
			faults = append(faults, err.Error())
		}
	}
	return faults
}

func checkImageName(image string) error {
	if len(image) > maxImageName {
		return fmt.Errorf("it is longer than %d characters", maxImageName)
	}
	_, err := reference.ParseNormalizedNamed(image)
	return err
}
