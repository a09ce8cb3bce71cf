package shim

import (
	"fmt"
	"slices"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

const (
	// renewalWait bounds the wait for a node that is connected and does not answer.
	renewalWait = 2 * time.Second
	// A renewal that has a problem is tried again at doubling intervals.
	firstRenewalRetry = time.Second
	maxRenewalRetry   = 10 * time.Second
)

// runAndRestart returns the exit after which the program is not to run again in this task.
func (s *shim) runAndRestart(runOnce func() (channel.Exit, crashloop.Run)) channel.Exit {
	spec := &s.run.Container
	var history crashloop.History
	for {
		exit, run := runOnce()
		if s.cannotStart() || !spec.RestartPolicy().Restarts(exit.Code, exit.FailedProbeOrHook) {
			return exit
		}
		if s.leftovers {
			s.warn("Failed", "Container %s left a process that cannot be killed, such as another user's, so it cannot restart in this task", spec.Name)
			return exit
		}
		delay := history.Add(run)
		if spec.MayReplaceTask && history.BlamesRoot() {
			s.warn("Failed", "Container %s ran well and now keeps failing at once: replacing the task, to give it a fresh root file system", spec.Name)
			return exit
		}
		if !s.awaitRestart(exit, delay) {
			return exit
		}
		if s.beforeRestart != nil {
			s.beforeRestart()
		}
	}
}

// awaitRestart backs off and renews the container's values. It returns false if the container is told to end meanwhile.
func (s *shim) awaitRestart(exit channel.Exit, delay time.Duration) bool {
	before := s.report.LastExit
	s.report = channel.ContainerReport{Name: s.report.Name, Reason: "ContainerCreating", Restarts: s.report.Restarts, LastExit: &exit, User: s.report.User}
	if delay > 0 {
		s.report.Reason = crashloop.Reason
		s.report.Message = fmt.Sprintf("back-off %s restarting failed container=%s pod=%s", delay, s.report.Name, s.podDescription())
		s.warn("BackOff", "Back-off restarting failed container %s in pod %s", s.report.Name, s.podDescription())
	}
	s.publish()
	s.waitUntil(alarm(exit.FinishedAt.Add(delay)), s.cannotStart)
	if s.run.Container.Renewable {
		s.renew()
	}
	s.waitUntil(alarm(exit.FinishedAt.Add(channel.RunGap)), s.cannotStart)
	if !s.clearToStart() {
		s.report.LastExit = before
		return false
	}
	s.report.Reason, s.report.Message = "", ""
	s.report.Restarts++
	return true
}

// renew takes the container's present arguments and environment, and waits while
// the node says that there are none. With no answer, the last ones serve.
func (s *shim) renew() {
	for retry := firstRenewalRetry; !s.cannotStart(); retry = min(2*retry, maxRenewalRetry) {
		s.renewal = nil
		s.agent.send(local.Update{Renew: true})
		s.waitUntil(time.After(renewalWait), func() bool { return s.renewal != nil || s.cannotStart() })
		if s.renewal == nil {
			return
		}
		if spec, renewed := &s.run.Container, s.renewal.Container; renewed != nil {
			fromImage := spec.Argv[:max(0, len(spec.Argv)-len(renewed.Argv))]
			spec.Argv, spec.Env = slices.Concat(fromImage, renewed.Argv), renewed.Env
		}
		if s.renewal.Problem == "" {
			return
		}
		s.reportFailure(configError, s.renewal.Problem)
		s.waitUntil(time.After(retry), s.cannotStart)
	}
}
