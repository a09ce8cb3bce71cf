package agent

import (
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

func TestAnExitIsConclusiveUnlessAStopFromOutsideMayHaveBegun(t *testing.T) {
	// In steps, a and s are the agent's and a neighbour's signals, d is a deletion, l a passed deadline, and w a long wait.
	for steps, want := range map[string]bool{
		"": true, "a": false, "s": false, "as": false, "sa": false, "sw": true, "saw": false,
		"d": true, "dsa": true, "ad": false, "sd": false, "l": false,
	} {
		s, now := pair(true, channel.Container{Role: channel.RoleApp}, never), epoch
		s.shims["first"] = &shim{}
		for _, step := range steps {
			switch step {
			case 'a':
				s.takeSignal(now)
			case 's':
				s.applyUpdate("first", local.Update{CheckStop: true}, now)
			case 'd', 'l':
				s.applyStop(channel.Stop{KillAfter: time.Minute, Deleted: step == 'd'}, now)
			case 'w':
				now = now.Add(signalDoubt)
			}
		}
		s.applyUpdate("second", local.Update{State: &channel.ContainerReport{Exit: &channel.Exit{Conclusive: true}}}, now)
		if got := s.report().Container("second").Exit.Conclusive; got != want {
			t.Errorf("after %q the exit is conclusive: %t", steps, got)
		}
	}
}
