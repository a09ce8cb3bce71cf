package shim

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

func TestRestartsGiveWayToAFreshRoot(t *testing.T) {
	const finalRun = 7
	for name, test := range map[string]struct {
		mayReplace bool
		first      crashloop.Run
		// starts are in whole seconds.
		starts []int
	}{
		"it ran well":           {true, crashloop.Run{Lasted: time.Minute, WasReady: true, Failed: true}, []int{0, 60, 70, 90}},
		"it was never ready":    {true, crashloop.Run{Lasted: time.Minute, Failed: true}, []int{0, 60, 70, 90, 130, 210, 370}},
		"the task must be kept": {false, crashloop.Run{Lasted: time.Minute, WasReady: true, Failed: true}, []int{0, 60, 70, 90, 130, 210, 370}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &shim{agent: &agentConn{broken: true}, orders: make(chan local.Order), run: &local.Run{Container: channel.Container{
					Restart: &crashloop.Policy{OnSuccess: true, OnFailure: true}, MayReplaceTask: test.mayReplace,
				}}}
				var starts []int
				began, next := time.Now(), test.first
				exit := s.runAndRestart(func() (channel.Exit, crashloop.Run) {
					starts = append(starts, int(time.Since(began).Seconds()))
					run := next
					time.Sleep(run.Lasted)
					next, s.stopping = crashloop.Run{Failed: true}, len(starts) == finalRun
					return channel.Exit{Code: int32(len(starts)), FinishedAt: time.Now()}, run
				})
				if !slices.Equal(starts, test.starts) {
					t.Errorf("the runs began at %v, want %v", starts, test.starts)
				}
				if runs := int32(len(starts)); exit.Code != runs || s.report.Restarts != runs-1 || s.report.LastExit.Code != runs-1 {
					t.Errorf("%d runs ended with %+v and %+v", runs, exit, s.report)
				}
			})
		})
	}
}
