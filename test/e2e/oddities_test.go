package e2e

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// The objects that odd pods draw on: a ConfigMap with one key of 1 MB, and a Secret of many short lines.
const (
	largeObject = "large"
	linesObject = "lines"
)

func (e *env) createOddObjects() {
	e.t.Helper()
	core, ctx := e.client.CoreV1(), e.t.Context()
	_, err := core.ConfigMaps(e.namespace).Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: largeObject}, Data: map[string]string{"key": strings.Repeat("x", 1e6)},
	}, metav1.CreateOptions{})
	must(e.t, err)
	_, err = core.Secrets(e.namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: linesObject}, StringData: map[string]string{"key": strings.Repeat("[sec\nret]\n", 10_000)},
	}, metav1.CreateOptions{})
	must(e.t, err)
}

func mountVolume(pod *corev1.Pod, name string, source corev1.VolumeSource) {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	main := &pod.Spec.Containers[0]
	main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name})
}

func largeVolume(paths int) corev1.VolumeSource {
	source := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: largeObject}}
	for i := range paths {
		source.Items = append(source.Items, corev1.KeyToPath{Key: "key", Path: fmt.Sprint("file", i)})
	}
	return corev1.VolumeSource{ConfigMap: source}
}

// oddity grows a pod in one way, by a count of up to most.
type oddity struct {
	name string
	most int
	add  func(pod *corev1.Pod, i int)
}

var oddities = []oddity{
	{"paths", 400, func(pod *corev1.Pod, i int) {
		if i == 0 {
			mountVolume(pod, "paths", largeVolume(0))
		}
		source := pod.Spec.Volumes[len(pod.Spec.Volumes)-1].ConfigMap
		source.Items = append(source.Items, corev1.KeyToPath{Key: "key", Path: fmt.Sprint("file", i)})
	}},
	{"volumes", 400, func(pod *corev1.Pod, i int) { mountVolume(pod, fmt.Sprint("large", i), largeVolume(1)) }},
	{"objects", 2000, func(pod *corev1.Pod, i int) {
		main := &pod.Spec.Containers[0]
		main.EnvFrom = append(main.EnvFrom, corev1.EnvFromSource{ConfigMapRef: &corev1.ConfigMapEnvSource{
			LocalObjectReference: corev1.LocalObjectReference{Name: fmt.Sprint("absent", i)}, Optional: new(true),
		}})
	}},
	{"subpaths", 2000, func(pod *corev1.Pod, i int) {
		if i == 0 {
			mountVolume(pod, "scratch", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
		}
		main := &pod.Spec.Containers[0]
		main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: "scratch", MountPath: fmt.Sprint("/sub/", i), SubPath: fmt.Sprint("p", i)})
	}},
	{"containers", 500, func(pod *corev1.Pod, i int) {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: fmt.Sprint("c", i), Image: "busybox:1.36", Command: []string{"true"}})
	}},
	{"doubling", 60, func(pod *corev1.Pod, i int) {
		main := &pod.Spec.Containers[0]
		main.Env = append(main.Env, corev1.EnvVar{Name: fmt.Sprint("V", i+1), Value: fmt.Sprintf("$(V%d)$(V%[1]d)", i)})
	}},
	{"gates", 2000, func(pod *corev1.Pod, i int) {
		pod.Spec.ReadinessGates = append(pod.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: corev1.PodConditionType(fmt.Sprint("example.com/gate", i))})
	}},
	{"annotations", 1, func(pod *corev1.Pod, _ int) {
		pod.Annotations[filler] = strings.Repeat("<", validation.TotalAnnotationSizeLimitB-len(filler))
	}},
	{"cpu", 1, func(pod *corev1.Pod, _ int) {
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1e18")}
	}},
}

// oddPod grows in one way: either as far as that goes, or to any size on the way.
func (e *env) oddPod(random *rand.Rand, odd oddity, utmost bool) *corev1.Pod {
	count := odd.most
	if !utmost {
		count = int(math.Pow(float64(odd.most), random.Float64()))
	}
	pod := e.newPod(fmt.Sprintf("%s-%d-%t", odd.name, count, utmost))
	pod.Labels = map[string]string{"role": "odd"}
	for i := range count {
		odd.add(pod, i)
	}
	return pod
}

// oddMessage is something that no launcher would say, within the channel's limit on size.
func oddMessage(random *rand.Rand) channel.ToNode {
	text := func() string {
		return strings.Repeat([]string{"[sec", "ret]", "\x00", "é", "%s"}[random.IntN(5)], random.IntN(2000))
	}
	moment := func() time.Time { return time.Unix(random.Int64N(200e9)>>random.IntN(12), 0) }
	exit := func() *channel.Exit {
		if random.IntN(2) == 0 {
			return nil
		}
		return &channel.Exit{Code: random.Int32() - 1<<30, Reason: []string{"StartError", text()}[random.IntN(2)], Message: text(), StartedAt: moment(), FinishedAt: moment()}
	}
	message := channel.ToNode{Report: &channel.Report{Seq: random.Int64(), Revision: random.IntN(4) - 1, HasPod: true}, Renew: []string{"main", text()}}
	for _, name := range []string{"main", text()} {
		message.Report.Containers = append(message.Report.Containers, channel.ContainerReport{
			Name: name, Reason: text(), Message: text(), StartedAt: moment(), Started: true, Ready: random.IntN(2) == 0,
			Restarts: random.Int32(), Exit: exit(), LastExit: exit(),
		})
	}
	for i := range random.IntN(500) {
		message.Events = append(message.Events, channel.Event{Container: "main", Warning: true, Reason: "Unhealthy", Message: fmt.Sprint("[sec ", i)})
	}
	return message
}
