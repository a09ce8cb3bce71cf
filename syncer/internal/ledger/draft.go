package ledger

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/decide"
)

// Draft is a copy of what is known of one pod. The work that grows with a pod's
// size is done on it, and so holds up no other pod.
type Draft struct {
	known     entry
	in        decide.Input
	check     func(*corev1.Pod) podmodel.Verdict
	seal      func(string) string
	startedBy string

	// verified says that Decide has settled a state that only the annotation had.
	verified bool
	decision decide.Decision
	write    *Write
}

// Write is valid only on the very version of the pod that the plan holds.
type Write struct {
	// Status carries the state.
	Status *corev1.PodStatus
	// Annotation is the state's copy, or empty if the pod has no room for one.
	Annotation string

	state     podstate.State
	stateText string
	// decided is the status decided on. Status may be a brief form of it, or only a step toward it.
	decided *corev1.PodStatus
	interim bool
}

// BeginSync copies what is known of a pod. It returns nil for an unknown UID.
func (l *Ledger) BeginSync(uid types.UID, now time.Time) *Draft {
	e := l.entries[uid]
	if e == nil {
		return nil
	}
	d := &Draft{known: *e, check: l.cfg.Check, seal: l.spares.seal, startedBy: l.cfg.StartedBy}
	d.in = decide.Input{
		Now: now, Policy: &l.cfg.Policy, Pod: e.pod, State: e.state, Previous: e.written, Launch: e.progress(), Report: e.report,
		ClusterReadAt: l.reconciles.clusterReadAt, ClusterReadProblem: l.reconciles.clusterReadProblem, NameBusy: l.nameBusy(e),
		ImageEditedAt: e.imageEditedAt,
	}
	for _, t := range e.tasks {
		d.in.Tasks = append(d.in.Tasks, new(*t))
	}
	d.known.tasks = d.in.Tasks
	// A reconcile drops the ended tasks of pods that are not yet known, so an earlier one confirms nothing about this pod.
	if !l.reconciles.confirmedAt.Before(e.podSeenAt) {
		d.in.ConfirmedAt = l.reconciles.confirmedAt
	}
	if l.held(e) {
		d.in.SparesUnasked, d.in.ClusterReadAt, d.in.ConfirmedAt = true, time.Time{}, time.Time{}
	}
	return d
}

// Decide judges the pod. It does not touch the ledger, which may be in use meanwhile.
func (d *Draft) Decide() {
	e := &d.known
	if e.pod == nil {
		return
	}
	if d.in.Previous == nil {
		d.in.Previous = &e.pod.Status
	}
	// A pod that has ended needs no verdict, and a kept one would hold an older copy of its spec in memory.
	if e.unverified || e.state.Stage() != podstate.Final {
		d.in.Verdict = d.check(e.pod)
	}
	if d.in.Verdict.Model == nil {
		// The pod has ended, or a syncer.Launcher from outside this module could not make a Model.
		d.in.Verdict.Model = podmodel.Read(e.pod)
	}
	if e.unverified {
		var state podstate.State
		if state, d.verified = verifyState(d.in, e.podSeenAt); !d.verified {
			d.decision.Partial = true
			if !d.in.ClusterReadAt.IsZero() {
				d.decision.Read = decide.ReadCluster
			}
			return
		}
		e.setVerified(state, d.in.Now)
		d.in.State, d.in.Launch = state, e.progress()
	}
	d.decision = decide.Decide(d.in)
	d.markSpare()
	d.write = e.writeFor(&d.decision, d.in.Verdict.Model)
}

// writeFor returns the write that a decision needs, or nil if the pod already says it all.
func (e *entry) writeFor(d *decide.Decision, model *podmodel.Model) *Write {
	if d.Status == nil && e.state.Seq == 0 {
		return nil
	}
	// The task's version is stored with any write, but is no reason for one.
	next := d.State
	next.TaskVersion = e.state.TaskVersion
	text, inStatus := podstate.Stored(e.pod)
	copyHolds := e.pod.ResourceVersion == e.writtenAs || e.pod.Annotations[podstate.Annotation] == e.annotationFor(e.stateText)
	stateHolds := next == e.state && inStatus && text == e.stateText && copyHolds
	mayBeStale := !e.stateCurrent && (d.Launch != nil || len(d.Stops) > 0)
	if stateHolds && !mayBeStale && (d.Status == nil || e.shows(d.Status)) {
		return nil
	}
	w := &Write{state: d.State}
	w.state.Seq++
	w.stateText = w.state.Encode()
	w.Annotation = e.annotationFor(w.stateText)
	status := &e.pod.Status
	if d.Status != nil {
		status = decide.Acceptable(e.pod, model, d.Status)
		if w.interim = status != d.Status; e.refusal.tryBrief {
			status = decide.Brief(status)
		}
	}
	condition := podstate.ConditionFor(status, w.stateText)
	w.Status, w.decided = podstate.With(status, condition), e.written
	if d.Status != nil {
		w.decided = podstate.With(d.Status, condition)
	}
	return w
}

func (e *entry) annotationFor(stateText string) string {
	if e.refusal.tryBrief || !podstate.FitsAnnotations(e.pod, stateText) {
		return ""
	}
	return stateText
}

// shows reports whether the pod has the status, or all of it that this API server stores.
func (e *entry) shows(status *corev1.PodStatus) bool {
	return equality.Semantic.DeepEqual(status, &e.pod.Status) ||
		(e.pod.ResourceVersion == e.writtenAs && equality.Semantic.DeepEqual(status, e.written))
}
