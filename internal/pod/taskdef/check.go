package taskdef

import (
	"fmt"
	"slices"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/payload"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// Support says what becomes of a field on Fargate.
type Support int

const (
	// Supported fields work as on any node, or are not a node's business.
	Supported Support = iota
	// Different fields let the pod run, with a notice.
	Different
	// NeedsLauncher fields make a plain pod wait.
	NeedsLauncher
	// Impossible fields make any pod wait.
	Impossible
)

const (
	needsLauncherText = "not supported in a plain task"
	impossibleText    = "not possible on Fargate"

	// maxPathsShown keeps a status readable when one fault is repeated at length.
	maxPathsShown = 25
	// maxProblemBytes is small because each container's status repeats the message.
	maxProblemBytes = 4 << 10
	// A pod with more containers is refused for that, and the rest are not looked at.
	maxContainersReviewed = 32
	// No registry takes a name of half this length, and parsing one is slow.
	maxImageName = 2 << 10
)

// Field is one row of the support table. A field has a row for each way in
// which its values are treated.
type Field struct {
	// Path is relative to the pod. Rows for containers cover init containers too.
	Path    string
	Support Support
	// Why says what happens, and to which values. Fix says what to do about it.
	Why, Fix string
}

// Fields returns the support table for wrapped or for plain pods. A path that
// has rows only in the other table is supported in this one.
func Fields(wrapped bool) []Field {
	const container = "spec.containers[]."
	return slices.Concat(
		rows(wrapped, "", podRules),
		rows(wrapped, "spec.securityContext.", podSecurityRules),
		rows(wrapped, "spec.volumes[].", volumeRules),
		rows(wrapped, container, containerRules),
		rows(wrapped, container+"securityContext.", containerSecurityRules),
		rows(wrapped, container+"ports[].", portRules),
		rows(wrapped, container+"env[].", envRules),
		rows(wrapped, container+"envFrom[].", envFromRules),
		rows(wrapped, container+"volumeMounts[].", mountRules),
	)
}

// scope says which pods a rule is for.
type scope int

const (
	allPods scope = iota
	plainPods
	wrappedPods
)

func (s scope) covers(wrapped bool) bool { return s == allPods || (s == wrappedPods) == wrapped }

// rule is a Field, relative to a T, with the test for the values that it covers.
// One without a test only documents.
type rule[T any] struct {
	Field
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

func works[T any](path, how string) rule[T] { return rule[T]{Field: Field{Path: path, Why: how}} }

func supported[T any](why string, paths ...string) []rule[T] {
	rules := make([]rule[T], len(paths))
	for i, path := range paths {
		rules[i].Field = Field{Path: path, Why: why}
	}
	return rules
}

func different[T any](path, why string, applies func(T) bool) rule[T] {
	return rule[T]{Field{path, Different, why, ""}, applies, allPods}
}

func needsLauncher[T any](path, why, fix string, applies func(T) bool) rule[T] {
	return rule[T]{Field{path, NeedsLauncher, why, fix}, applies, plainPods}
}

func impossible[T any](path, why, fix string, applies func(T) bool) rule[T] {
	return rule[T]{Field{path, Impossible, why, fix}, applies, allPods}
}

func rows[T any](wrapped bool, prefix string, rules []rule[T]) []Field {
	var fields []Field
	for _, r := range rules {
		if r.scope.covers(wrapped) {
			r.Path = prefix + r.Path
			fields = append(fields, r.Field)
		}
	}
	return fields
}

// finding is one explanation and all the paths that it applies to.
type finding struct {
	support  Support
	why, fix string
	paths    []string
}

type findings struct {
	wrapped bool
	list    []finding
}

func (fs *findings) add(f Field) {
	for i := range fs.list {
		if known := &fs.list[i]; known.support == f.Support && known.why == f.Why && known.fix == f.Fix {
			known.paths = append(known.paths, f.Path)
			return
		}
	}
	fs.list = append(fs.list, finding{f.Support, f.Why, f.Fix, []string{f.Path}})
}

func (f finding) text(howToWrap string) string {
	paths := strings.Join(f.paths[:min(len(f.paths), maxPathsShown)], ", ")
	if more := len(f.paths) - maxPathsShown; more > 0 {
		paths += fmt.Sprintf(" and %d more", more)
	}
	switch f.support {
	case NeedsLauncher:
		return fmt.Sprintf("%s: %s (%s); %s, or %s.", paths, needsLauncherText, f.why, howToWrap, f.fix)
	case Impossible:
		return fmt.Sprintf("%s: %s (%s); %s.", paths, impossibleText, f.why, f.fix)
	default:
		return fmt.Sprintf("%s: %s.", paths, f.why)
	}
}

func apply[T any](found *findings, prefix string, rules []rule[T], subject T) {
	for _, r := range rules {
		if r.applies != nil && r.scope.covers(found.wrapped) && r.applies(subject) {
			f := r.Field
			f.Path = prefix + f.Path
			found.add(f)
		}
	}
}

func applyEach[T any](found *findings, list string, rules []rule[*T], subjects []T) {
	for i := range subjects {
		apply(found, fmt.Sprintf("%s[%d].", list, i), rules, &subjects[i])
	}
}

// member is a container in its pod.
type member struct {
	*corev1.Container
	pod  *corev1.Pod
	init bool
	path string
	// emptyDirs has the names of the pod's.
	emptyDirs map[string]bool
}

// members lists init containers first, in order.
func members(pod *corev1.Pod) []member {
	var all []member
	emptyDirs := map[string]bool{}
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; v.EmptyDir != nil {
			emptyDirs[v.Name] = true
		}
	}
	for i := range pod.Spec.InitContainers {
		all = append(all, member{&pod.Spec.InitContainers[i], pod, true, fmt.Sprintf("spec.initContainers[%d].", i), emptyDirs})
	}
	for i := range pod.Spec.Containers {
		all = append(all, member{&pod.Spec.Containers[i], pod, false, fmt.Sprintf("spec.containers[%d].", i), emptyDirs})
	}
	return all
}

// Check says whether the pod can run on a node with these options, and what would differ.
func Check(pod *corev1.Pod, opts Options) podmodel.Verdict {
	notices, faults, reason := review(pod, opts)
	verdict := podmodel.Verdict{Model: podmodel.Read(pod), Notices: notices}
	if len(faults) > 0 {
		verdict.Problem = &task.Problem{Reason: reason, Message: summary(faults)}
	}
	return verdict
}

// summary joins as many faults as a status has room for, and at least one.
func summary(faults []string) string {
	text := faults[0]
	for i, fault := range faults[1:] {
		if len(text)+len(fault) > maxProblemBytes {
			return fmt.Sprintf("%s And %d more, which fargate-kubelet explain lists.", text, len(faults)-1-i)
		}
		text += " " + fault
	}
	return text
}

// Faults is Check's problem, one sentence for each cause.
func Faults(pod *corev1.Pod, opts Options) []string {
	_, faults, _ := review(pod, opts)
	return faults
}

func review(pod *corev1.Pod, opts Options) (notices, faults []string, reason string) {
	found := findings{wrapped: Wrapped(pod, opts)}
	apply(&found, "", podRules, pod)
	if pod.Spec.SecurityContext != nil {
		apply(&found, "spec.securityContext.", podSecurityRules, pod.Spec.SecurityContext)
	}
	applyEach(&found, "spec.volumes", volumeRules, pod.Spec.Volumes)
	containers, layout := members(pod), payload.LayoutOf(pod)
	containers = containers[:min(len(containers), maxContainersReviewed)]
	for _, c := range containers {
		apply(&found, c.path, containerRules, c)
		apply(&found, c.path+"securityContext.", containerSecurityRules, securityOf(c))
		applyEach(&found, c.path+"ports", portRules, c.Ports)
		applyEach(&found, c.path+"env", envRules, c.Env)
		applyEach(&found, c.path+"envFrom", envFromRules, c.EnvFrom)
		for i, m := range mountsOf(c, layout) {
			apply(&found, fmt.Sprintf("%svolumeMounts[%d].", c.path, i), mountRules, m)
		}
		if found.wrapped {
			checkAgentPort(&found, c, opts.Launcher.port())
			checkNesting(&found, c, layout)
		}
	}
	checkSize(&found, pod, containers)

	for _, f := range found.list {
		if text := f.text(howToWrap(pod, opts)); f.support == Different {
			notices = append(notices, text)
		} else {
			faults = append(faults, text)
		}
	}
	faults = append(faults, overLimits(pod, found.wrapped)...)
	if _, err := wantsLauncher(pod); err != nil {
		faults = append(faults, err.Error()+".")
	}
	if _, problem := SecurityGroups(pod, opts); problem != nil {
		faults = append(faults, problem.Message)
	}
	reason = task.ReasonUnsupported
	if len(faults) == 0 {
		reason = task.ReasonInvalidImageName
	}
	for _, c := range containers {
		if err := checkImageName(c.Image); err != nil {
			faults = append(faults, fmt.Sprintf("%simage: couldn't parse image name %.300q: %.300v.", c.path, c.Image, err))
		}
	}
	return notices, faults, reason
}

func checkImageName(image string) error {
	if len(image) > maxImageName {
		return fmt.Errorf("it is longer than %d characters", maxImageName)
	}
	_, err := reference.ParseNormalizedNamed(image)
	return err
}

// checkNesting leaves a mount of a refused kind of volume to that volume's own rule.
func checkNesting(found *findings, c member, layout payload.Layout) {
	usable := *c.Container
	usable.VolumeMounts = slices.DeleteFunc(slices.Clone(c.VolumeMounts), func(m corev1.VolumeMount) bool { return !layout.Has(m.Name) })
	if err := layout.CheckMounts(&usable); err != nil {
		why, fix, _ := strings.Cut(err.Error(), "; ")
		found.add(Field{c.path + "volumeMounts", Impossible, why, fix})
	}
}

func checkAgentPort(found *findings, c member, port int32) {
	for i, p := range c.Ports {
		if p.ContainerPort == port && p.Protocol != corev1.ProtocolUDP {
			found.add(Field{fmt.Sprintf("%sports[%d].containerPort", c.path, i), Impossible,
				fmt.Sprintf("the launcher's agent listens on port %d", port), useAnotherPort})
		}
	}
}

func checkSize(found *findings, pod *corev1.Pod, containers []member) {
	size, err := SizeOf(pod)
	if err != nil {
		path := "spec.containers[*].resources"
		if pod.Spec.Resources != nil {
			path = "spec.resources"
		}
		found.add(Field{path, Impossible, err.Error(), "lower the limits and requests, or " + useAnotherNode})
		return
	}
	_, omitted := memoryLimits(pod, size)
	for _, c := range containers {
		if slices.Contains(omitted, c.Name) {
			found.add(Field{Path: c.path + "resources.limits.memory", Support: Different, Why: fmt.Sprintf(
				"the task's %d MiB is the limit instead, because ECS needs all containers' limits to fit in the task together", size.MemoryMiB)})
		}
	}
}
