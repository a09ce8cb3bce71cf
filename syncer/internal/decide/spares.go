package decide

import (
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// mayHaveClaimedUnseen reports whether the last leader may have bound a spare to the open attempt.
// No token would find that task, and one read of the cluster can miss it.
func mayHaveClaimedUnseen(in Input) bool {
	return in.model().Spares > 0 && in.launching() && in.Launch.Inherited && in.ConfirmedAt.IsZero()
}

func unaskedSparesProblem(in Input) task.Problem {
	return task.Problem{
		Reason:  creatingReason(in.model()),
		Message: "Waiting for the spare tasks of this namespace to tell the node's new leader which pods they serve",
	}
}
