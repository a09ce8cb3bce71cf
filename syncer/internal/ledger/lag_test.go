package ledger

import (
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func TestWhichChangesCountAsLagWithNoWrite(t *testing.T) {
	for name, c := range map[string]struct {
		wrapped bool
		attempt int
		source  task.Source
		want    bool
	}{
		"a wrapped task's event":      {true, 1, task.SourceEvent, true},
		"a plain task's event":        {false, 1, task.SourceEvent, false},
		"an event of another attempt": {true, 2, task.SourceEvent, false},
		"a wrapped task's reconcile":  {true, 1, task.SourceReconcile, false},
	} {
		l := withOnePod()
		s := withContainer(l)
		store(l, planSync(l, at(1)), at(1))
		if s.Group = (task.Owner{UID: "uid", Attempt: c.attempt}).Group(); c.wrapped {
			s.Containers = append(s.Containers, task.Container{Name: task.AgentContainer})
		}
		l.observe(s, Change{Source: c.source}, at(2))
		if got := l.entries["uid"].changes[0].MayNeedNoWrite; got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
