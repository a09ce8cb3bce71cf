package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	operations = 16
	podNames   = 3
	// Back-off, the start timeout and the consistency window together fit well within this.
	settleLimit = 40 * time.Minute
)

func newWorld(seed uint64, wrapped bool, trace func(string, ...any)) *world {
	w := &world{rand: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC), wrapped: wrapped, trace: trace, seen: map[string]int{}}
	w.kube = &kube{world: w}
	w.ecs = &ecs{world: w, tokens: map[string]*taskRecord{}, refused: map[string]bool{}, refusalsBind: w.chance(0.5), pendingHidesRunning: wrapped && w.chance(0.5)}
	if wrapped {
		w.ecs.stopNotice = pick(w, 0, 40*time.Second)
	}
	return w
}

// simulate runs one seed: a time of operations and faults, then a calm in which all must come right.
// A third of the seeds have plain pods, a third wrapped ones, and a third wrapped ones with spares.
func simulate(seed uint64, trace func(string, ...any)) *world {
	w := newWorld(seed, seed%3 != 2, trace)
	defer w.end()
	some := func(most float64) float64 { return pick(w, 0, most/4, most) }
	w.faults = faults{
		dropEvent: some(0.8), repeatEvent: some(0.4), delayEvent: some(0.5),
		throttle: some(0.3), lostReply: some(0.6), refusal: some(0.5),
		staleRead: some(0.9), slowWatch: some(0.8), writeError: some(0.2),
		failedStart: some(0.4), crash: some(0.012),
		refusedWrite: some(0.3), missingObject: some(0.3), failedPrepare: some(0.2), sidecarCrash: some(0.8),
		programFailure: 0.3 + some(0.5),
	}
	if seed%3 == 1 {
		w.keepSpares()
	}
	// A task of another cluster's node, with a group just like ours.
	w.ecs.launch(&taskRecord{Snapshot: task.Snapshot{Containers: []task.Container{{Name: "main"}}}},
		"fargate-kubelet/sim/other", task.Owner{UID: "uid1", Attempt: 1}.Group())
	w.startProcess()

	for range operations {
		w.operate()
		w.hinder()
		w.churn()
		w.runFor(w.upTo(time.Minute))
	}
	w.settle()
	w.checkPoolsEnd()
	return w
}

func (w *world) settle() {
	w.calm, w.faults = true, faults{}
	w.note("calm", "")
	for _, r := range w.kube.live() {
		if last := len(r.Spec.Containers) - 1; r.Spec.Containers[last].Image == endlessImage {
			w.changeImage(r, last)
		}
	}
	if w.chance(0.25) {
		// The reconcile alone must be enough.
		w.ecs.deafUntil = w.now.Add(24 * time.Hour)
	}
	for w.violation == "" && (w.node == nil || w.ecs.down() || w.kube.down()) {
		w.runFor(time.Minute)
	}
	// At rest means right, and no write for longer than a reconcile takes to come round.
	for limit := w.now.Add(settleLimit); w.violation == "" && (w.unsettled() != "" || w.now.Sub(w.kube.writtenAt) < 90*time.Second); {
		if w.runFor(30 * time.Second); w.now.After(limit) {
			w.broke("no convergence: %s", w.unsettled())
		}
	}
}

func (w *world) operate() {
	name := fmt.Sprint("pod", w.rand.IntN(podNames))
	live := w.kube.live()
	i := slices.IndexFunc(live, func(r *podRecord) bool { return r.Name == name })
	switch {
	case w.chance(0.12):
		w.outage()
	case i < 0:
		w.createPod(name)
	case w.chance(0.3):
		w.disturbTask(live[i])
	default:
		w.editPod(live[i])
	}
}

// hinder may have the API server refuse a pod's writes for a while, or tell the node of a change that mends nothing.
func (w *world) hinder() {
	live := w.kube.live()
	if len(live) == 0 {
		return
	}
	r := pick(w, live...)
	if w.chance(w.faults.refusedWrite) {
		r.refusal, r.refusesBrief = pick[error](w, errTooLarge, errInvalid), w.chance(0.6)
		r.refusedUntil = w.now.Add(w.upTo(8 * time.Minute))
		w.note("refusing", "%s until %s, brief too: %t", r.UID, r.refusedUntil.Format(time.TimeOnly), r.refusesBrief)
	}
	if w.chance(w.faults.missingObject) {
		w.objectChanged(r)
	}
}

// withholdObject has a ConfigMap that the pod needs appear only later.
func (w *world) withholdObject(r *podRecord) {
	r.lacksObject = true
	w.after(w.upTo(3*time.Minute), func() {
		r.lacksObject = false
		w.objectChanged(r)
	})
}

func (w *world) objectChanged(r *podRecord) {
	if p := w.node; p != nil {
		w.note("RetryNow", "%s", r.UID)
		p.driver.Locked(func(time.Time) { p.driver.Ledger.RetryNow(r.UID) })
	}
}

func (w *world) outage() {
	until := w.now.Add(w.upTo(5 * time.Minute))
	which := pick(w, "API server", "ECS", "events", "node")
	w.note("outage", "%s until %s", which, until.Format(time.TimeOnly))
	switch {
	case which == "API server":
		w.kube.downUntil = until
	case which == "ECS" && w.chance(0.03):
		w.ecs.downUntil = until.Add(retention)
	case which == "ECS":
		w.ecs.downUntil = until
	case which == "events":
		w.ecs.deafUntil = until
	case w.node != nil:
		w.node.crash()
	}
}

func (w *world) newPod(name string, policy corev1.RestartPolicy) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "default", Name: name, UID: types.UID(fmt.Sprint("uid", len(w.kube.pods)+1)),
			Generation: 1, CreationTimestamp: metav1.NewTime(w.now), Annotations: map[string]string{},
		},
		Spec: corev1.PodSpec{
			RestartPolicy:                 policy,
			TerminationGracePeriodSeconds: new(int64(30)),
			Containers:                    []corev1.Container{{Name: "main", Image: "app:1"}},
		},
		Status: corev1.PodStatus{Phase: corev1.PodPending},
	}
}

func (w *world) createPod(name string) {
	pod := w.newPod(name, pick(w, corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever, corev1.RestartPolicyNever))
	for i := range pick(w, 0, 0, 1, 2) {
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, corev1.Container{Name: fmt.Sprint("init", i), Image: "init:1"})
	}
	if w.wrapped && w.chance(0.4) {
		pod.Spec.InitContainers = slices.Insert(pod.Spec.InitContainers, w.rand.IntN(len(pod.Spec.InitContainers)+1),
			corev1.Container{Name: sidecar, Image: "sidecar:1", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)})
	}
	if w.wrapped && w.chance(0.6) {
		// These are longer than ECS waits after StopTask.
		*pod.Spec.TerminationGracePeriodSeconds = pick[int64](w, 150, 400)
	}
	if pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && w.chance(0.4) {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "second", Image: "second:1"})
	}
	if w.wrapped {
		w.varyRestarts(pod)
	}
	if w.chance(0.1) || (grace(pod) > task.MaxStopTimeout && w.chance(0.2)) {
		pod.Spec.ActiveDeadlineSeconds = new(1 + w.rand.Int64N(180))
	}
	w.askForSpares(pod)
	if len(w.kube.pods) > 0 && w.chance(0.2) {
		pod.Annotations[podstate.Annotation] = pick(w, w.kube.pods...).Annotations[podstate.Annotation]
	}
	w.note("create", "%s as %s, %s, %d init, grace %s", name, pod.UID, pod.Spec.RestartPolicy, len(pod.Spec.InitContainers), grace(pod))
	if r := w.kube.create(pod); w.chance(w.faults.missingObject) {
		w.withholdObject(r)
	}
}

// varyRestarts may give a pod what only a launcher can run: apps that end one by one, and policies of their own.
func (w *world) varyRestarts(pod *corev1.Pod) {
	spec := &pod.Spec
	if spec.RestartPolicy != corev1.RestartPolicyAlways && w.chance(0.5) {
		second := corev1.Container{Name: "second", Image: "second:1"}
		if spec.RestartPolicy == corev1.RestartPolicyNever && w.chance(0.5) {
			second = corev1.Container{Name: "helper", Image: endlessImage}
		}
		spec.Containers = append(spec.Containers, second)
	}
	c := &spec.Containers[0]
	if len(spec.InitContainers) > 0 && spec.InitContainers[0].Name != sidecar && w.chance(0.5) {
		c = &spec.InitContainers[0]
	}
	switch {
	case w.chance(0.15):
		pod.Annotations[restartAnnotation] = "new-task"
	case w.chance(0.7), spec.RestartPolicy == corev1.RestartPolicyAlways && len(spec.Containers) > 1:
	case w.chance(0.4) && (c.Name == "main" || spec.RestartPolicy != corev1.RestartPolicyAlways):
		c.RestartPolicy = new(corev1.ContainerRestartPolicyOnFailure)
	default:
		c.RestartPolicy = new(corev1.ContainerRestartPolicyNever)
		if w.chance(0.6) {
			c.RestartPolicyRules = []corev1.ContainerRestartRule{{
				Action:    corev1.ContainerRestartRuleActionRestart,
				ExitCodes: &corev1.ContainerRestartRuleOnExitCodes{Operator: corev1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{1, 42}},
			}}
		}
	}
}

func (w *world) changeImage(r *podRecord, i int) {
	w.kube.update(r, func(pod *corev1.Pod) {
		pod.Generation++
		pod.Spec.Containers = slices.Clone(pod.Spec.Containers)
		pod.Spec.Containers[i].Image = fmt.Sprint("app:", pod.Generation)
	})
}

func (w *world) disturbTask(r *podRecord) {
	if tasks := w.ecs.tasksOf(r.UID); len(tasks) > 0 {
		how := pick(w, [2]string{"UserInitiated", "by hand"}, [2]string{"SpotInterruption", "Your Spot Task was interrupted."}, [2]string{"InfrastructureHealth", "host failed"})
		w.ecs.stop(tasks[len(tasks)-1], how[0], how[1])
	}
}

func (w *world) editPod(r *podRecord) {
	edit := pick(w, "delete", "delete", "force", "label", "image", "not ready", "wipe status", "edit state", "forge state", "upgrade")
	w.note("edit", "%s: %s", r.UID, edit)
	switch edit {
	case "delete":
		w.kube.deleteGracefully(r)
	case "force":
		r.forced = true
		w.kube.remove(r)
		w.createPod(r.Name)
	case "label":
		w.kube.update(r, func(pod *corev1.Pod) {
			pod.Labels = map[string]string{"edited": "yes"}
			if w.wrapped {
				pod.Annotations[restartAnnotation] = pick(w, "", "new-task")
			}
		})
	case "image":
		w.changeImage(r, w.rand.IntN(len(r.Spec.Containers)))
	case "not ready":
		w.kube.update(r, func(pod *corev1.Pod) {
			pod.Status.Conditions = append(slices.DeleteFunc(slices.Clone(pod.Status.Conditions), func(c corev1.PodCondition) bool {
				return c.Type != podstate.Condition
			}), corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse})
		})
	case "forge state":
		if _, inStatus := podstate.Stored(r.Pod); inStatus && !r.tampered || w.settledIn(r) {
			w.kube.update(r, w.forge)
			r.forged = true
			r.tampered = r.tampered || !inStatus
		}
	case "upgrade":
		w.upgrade()
	default:
		w.tamper(r, edit == "wipe status")
	}
}

// forge reseals the annotation with a higher count and some false claims.
func (w *world) forge(pod *corev1.Pod) {
	s, _ := podstate.Parse(pod.Annotations[podstate.Annotation], pod.UID)
	s.UID, s.Seq = pod.UID, s.Seq+100
	for range 1 + w.rand.IntN(3) {
		pick(w,
			func() { s.Final = pick(w, corev1.PodSucceeded, corev1.PodFailed) },
			func() { s.Attempt += 1 + w.rand.IntN(3) },
			func() { s.Ended = true },
			func() { s.Open = true },
			func() { s.Task = pick(w, "", "nonsense", pick(w, w.ecs.tasks...).ARN) },
			func() { s.TaskVersion += 1000 },
			func() { s.Images, s.InitImages = "other", "other" },
			func() { s.Since = s.Since.Add(-2 * retention) },
			func() { s.Released = !s.Released },
			func() { w.forgeClaim(&s) },
		)()
	}
	w.note("forge", "%s", s.Encode())
	pod.Annotations[podstate.Annotation] = s.Encode()
}

// upgrade stops the node, and leaves the pods as a release does that keeps their state in the annotation alone.
func (w *world) upgrade() {
	if w.node != nil {
		w.node.crash()
	}
	for _, r := range w.kube.live() {
		if r.brief || (r.forged || r.tampered) && !w.settledIn(r) {
			continue
		}
		w.note("upgrade", "%s", r.UID)
		r.tampered = r.tampered || r.forged
		w.kube.update(r, func(pod *corev1.Pod) {
			// After a rollback, the pod still has the condition of some earlier time.
			earlier := pick(w, w.kube.log...).pod
			pod.Status.Conditions = slices.DeleteFunc(slices.Clone(pod.Status.Conditions), isState)
			if i := slices.IndexFunc(earlier.Status.Conditions, isState); i >= 0 && earlier.UID == pod.UID && !r.tampered {
				if left := earlier.Status.Conditions[i]; !launchedUnseen(pod, left) {
					pod.Status.Conditions = append(pod.Status.Conditions, left)
				}
			}
		})
	}
}

// launchedUnseen is the documented exception: since the condition was written, a launch was made that the status does not show.
func launchedUnseen(pod *corev1.Pod, left corev1.PodCondition) bool {
	before, _ := podstate.Parse(left.Message, pod.UID)
	now, _ := podstate.Parse(pod.Annotations[podstate.Annotation], pod.UID)
	return now.Attempt > before.Attempt && left.Reason == podstate.ConditionFor(&pod.Status, "").Reason
}

func isState(c corev1.PodCondition) bool { return c.Type == podstate.Condition }

// settledIn reports whether a pod has run for a while, and has lost none of its records.
func (w *world) settledIn(r *podRecord) bool {
	tasks := w.ecs.tasksOf(r.UID)
	return !r.tampered && !r.brief && r.Status.Phase == corev1.PodRunning && r.Status.ContainerStatuses[0].State.Running != nil &&
		w.now.Sub(tasks[len(tasks)-1].CreatedAt) >= 2*maxStale
}

// tamper destroys one of the node's two records of a pod that has run for a while.
// With both gone, or the task too young for ECS to list, nothing would be left to go by.
func (w *world) tamper(r *podRecord, status bool) {
	if !w.settledIn(r) || r.forged {
		return
	}
	r.tampered = true
	w.note("tamper", "%s", r.UID)
	w.kube.update(r, func(pod *corev1.Pod) {
		if status {
			pod.Status = corev1.PodStatus{Phase: corev1.PodPending}
		} else {
			pod.Annotations[podstate.Annotation] = pick(w, "", strings.Replace(pod.Annotations[podstate.Annotation], `"attempt":`, `"attempt":7`, 1))
		}
	})
}
