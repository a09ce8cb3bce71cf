//go:build chaos

package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// These come to 200 pods, before any is replaced.
const (
	deployments, deploymentSize   = 7, 10
	statefulSets, statefulSetSize = 2, 5
	jobs, jobSize                 = 10, 4
	barePods                      = 80
)

func serve(first string) string {
	return defineEnd + `trap 'sleep 2; end 0' TERM; ` + logStart + first + `sleep 86400 & wait`
}

// crashTwice is a step of a script that ends a task's first two runs, each with a code of its own.
func crashTwice(random *rand.Rand) string {
	return fmt.Sprintf(`echo >>/tmp/runs; n=$(wc -l </tmp/runs); if [ $n -le 2 ]; then sleep %d & wait; crash 20$n; fi; `, random.IntN(8))
}

// work is a script that ends by itself. Half of them ignore a stop signal, and finish within their grace.
func work(random *rand.Rand, first string, seconds, code int) string {
	onStop := choose(random.Int(), "", "end 143")
	return fmt.Sprintf("%strap '%s' TERM; %ssleep %d & wait; end %d", defineEnd, onStop, logStart+first, seconds, code)
}

// plain picks the third of each kind of workload that runs without the launcher.
func plain(i int) bool { return i%3 == 1 }

// usesSpares picks half of the others.
func usesSpares(i int) bool { return !plain(i) && i%2 == 0 }

// A workload creates one object.
type workload func(context.Context) error

func (w *world) workloads(random *rand.Rand) (all []workload) {
	var create metav1.CreateOptions
	add := func(w workload) { all = append(all, w) }
	// A third of the workloads that may restart do so in place. None of those is plain.
	crashes := func(i int, policy corev1.RestartPolicy) string {
		if i%3 != 0 || policy == corev1.RestartPolicyNever {
			return ""
		}
		return crashTwice(random)
	}
	for i := range deployments {
		pod := template(fmt.Sprint("web-", i), corev1.RestartPolicyAlways, i, serve(crashes(i, corev1.RestartPolicyAlways)))
		add(func(ctx context.Context) error {
			_, err := w.client.AppsV1().Deployments(namespace).Create(ctx, &appsv1.Deployment{ObjectMeta: named(pod), Spec: appsv1.DeploymentSpec{
				Replicas: new(int32(deploymentSize)), Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: pod,
			}}, create)
			return err
		})
	}
	for i := range statefulSets {
		pod := template(fmt.Sprint("store-", i), corev1.RestartPolicyAlways, i, serve(crashes(i, corev1.RestartPolicyAlways)))
		add(func(ctx context.Context) error {
			_, err := w.client.AppsV1().StatefulSets(namespace).Create(ctx, &appsv1.StatefulSet{ObjectMeta: named(pod), Spec: appsv1.StatefulSetSpec{
				Replicas: new(int32(statefulSetSize)), Selector: &metav1.LabelSelector{MatchLabels: pod.Labels}, Template: pod,
				PodManagementPolicy: appsv1.ParallelPodManagement,
			}}, create)
			return err
		})
	}
	for i := range jobs {
		policy := []corev1.RestartPolicy{corev1.RestartPolicyNever, corev1.RestartPolicyOnFailure}[i%2]
		pod := template(fmt.Sprint("job-", i), policy, i, work(random, crashes(i, policy), 1+random.IntN(15), 0))
		add(func(ctx context.Context) error {
			_, err := w.client.BatchV1().Jobs(namespace).Create(ctx, &batchv1.Job{ObjectMeta: named(pod), Spec: batchv1.JobSpec{
				Completions: new(int32(jobSize)), Parallelism: new(int32(jobSize)), BackoffLimit: new(int32(1000)), Template: pod,
			}}, create)
			return err
		})
	}
	for i := range barePods {
		code := random.IntN(2) * (1 + random.IntN(100))
		pod := template(fmt.Sprint("once-", i), corev1.RestartPolicyNever, i, work(random, "", random.IntN(20), code))
		add(func(ctx context.Context) error {
			_, err := w.client.CoreV1().Pods(namespace).Create(ctx, &corev1.Pod{ObjectMeta: named(pod), Spec: pod.Spec}, create)
			return err
		})
	}
	return all
}

func template(app string, policy corev1.RestartPolicy, i int, script string) corev1.PodTemplateSpec {
	annotations := map[string]string{"fargate-kubelet.io/launcher": fmt.Sprint(!plain(i))}
	container := corev1.Container{Name: "main", Image: "busybox:1.37", Command: []string{"sh", "-c", script}}
	if usesSpares(i) {
		annotations["fargate-kubelet.io/spares"] = "6"
		container.Env = []corev1.EnvVar{{Name: "POD", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.uid"}}}}
	}
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{
			Labels:      map[string]string{"app": app},
			Annotations: annotations,
		},
		Spec: corev1.PodSpec{
			RestartPolicy: policy,
			Tolerations:   []corev1.Toleration{{Key: "virtual-kubelet.io/provider", Operator: corev1.TolerationOpExists}},
			Containers:    []corev1.Container{container},
		},
	}
}

func named(pod corev1.PodTemplateSpec) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: pod.Labels["app"], Labels: pod.Labels, Annotations: pod.Annotations}
}

// createDue leaves what it cannot create for the next call.
func (w *world) createDue() {
	for len(w.uncreated) > 0 && !w.apiDown {
		ctx, cancel := w.briefly()
		err := w.uncreated[0](ctx)
		cancel()
		if err != nil && !apierrors.IsAlreadyExists(err) {
			w.t.Logf("a workload must wait: %v", err)
			return
		}
		w.uncreated = w.uncreated[1:]
	}
}
