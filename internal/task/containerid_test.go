package task_test

import (
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func TestAnEndedRunsIDCarriesItsTimes(t *testing.T) {
	id, started, finished := task.ContainerID{Task: "abc", Container: "app", Restarts: 2}, time.UnixMilli(1500), time.UnixMilli(1750)
	text := id.WithTimes(started, finished)
	if parsed, _ := task.ParseContainerID(text); text != "ecs://abc/app#2@1500-1750" || parsed != id {
		t.Errorf("%s reads as %+v", text, parsed)
	}
	if from, until, found := task.RunTimes(text); !found || !from.Equal(started) || !until.Equal(finished) {
		t.Errorf("%s has the times %v and %v", text, from, until)
	}
	for _, text := range []string{"", "ecs://abc/app#2", "ecs://abc/app#2@", "ecs://abc/app#2@15-x"} {
		if _, _, found := task.RunTimes(text); found {
			t.Errorf("%q has times", text)
		}
	}
}
