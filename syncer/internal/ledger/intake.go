package ledger

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// AwaitsIntake reports whether a pod is so new that its first sync can wait:
// it is Pending, has no task or state, and is not being deleted.
func (l *Ledger) AwaitsIntake(uid types.UID) bool {
	e := l.entries[uid]
	return e != nil && !e.takenIn && e.pod != nil && e.state.Seq == 0 && len(e.tasks) == 0 &&
		e.pod.Status.Phase == corev1.PodPending && e.pod.DeletionTimestamp == nil
}

// TakeIn ends a pod's wait, and reports whether it was still waiting.
func (l *Ledger) TakeIn(uid types.UID) bool {
	if !l.AwaitsIntake(uid) {
		return false
	}
	l.entries[uid].takenIn = true
	l.cfg.Wake(uid)
	return true
}
