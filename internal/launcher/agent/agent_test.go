package agent

import (
	"strings"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

func TestTheLargestMessageFitsTheNodesLimit(t *testing.T) {
	// JSON spends six bytes on each of these.
	text := strings.Repeat("\x01", 4096)
	var a agent
	for range 100 {
		a.queueEvent(channel.Event{Message: text})
	}
	exit, report := &channel.Exit{Message: text}, &channel.Report{}
	for range 10 {
		report.Containers = append(report.Containers, channel.ContainerReport{Exit: exit, LastExit: exit})
	}
	next := channel.ToNode{Report: report, Events: a.events}
	a.redact(&next)
	for i, message := range pack(next) {
		if !fits(message) {
			t.Errorf("message %d is too large", i)
		}
	}
	if exit.Message != text {
		t.Error("the agent's own copy was clipped")
	}
}

func TestGraceIsOneBudgetFromTheFirstWordOfTheStop(t *testing.T) {
	s, start := newState(), time.Unix(1000, 0)
	s.pod.GraceSeconds = 30
	s.taskStops(ecsStopLag, start)
	s.takeSignal(start.Add(20 * time.Second))
	if got := s.killAt.Sub(start); got != 30*time.Second {
		t.Errorf("the containers are killed after %s", got)
	}
}

func TestTheAgentWaitsOnlyForAMessageThatANodeWillRecord(t *testing.T) {
	now := time.Unix(1000, 0)
	for name, c := range map[string]struct {
		runOnce bool
		role    channel.Role
		message string
		then    func(*state)
		want    bool
	}{
		"a message":             {true, channel.RoleApp, "m", func(*state) {}, true},
		"no message":            {true, channel.RoleApp, "", func(*state) {}, false},
		"only acknowledged":     {true, channel.RoleApp, "m", func(s *state) { s.applyAck(s.seq, new(s.shims["a"].exitSeq-1)) }, true},
		"recorded":              {true, channel.RoleApp, "m", func(s *state) { s.applyAck(s.seq, new(s.seq)) }, false},
		"an older node":         {true, channel.RoleApp, "m", func(s *state) { s.applyAck(s.seq, nil) }, false},
		"deleted":               {true, channel.RoleApp, "m", func(s *state) { s.applyStop(channel.Stop{Deleted: true}, now) }, false},
		"past its deadline":     {true, channel.RoleApp, "m", func(s *state) { s.applyStop(channel.Stop{}, now) }, true},
		"stopped while waiting": {true, channel.RoleApp, "m", func(s *state) { s.takeSignal(now) }, false},
		"an essential exit":     {false, channel.RoleApp, "m", func(s *state) { s.takeSignal(now) }, true},
		"a failed init":         {true, channel.RoleInit, "m", func(s *state) { s.takeSignal(now) }, true},
	} {
		s := newState()
		s.pod, s.hasPod = channel.Pod{RunsToCompletion: c.runOnce, Containers: []channel.Container{{Name: "a", Role: c.role}}}, true
		s.shims["a"] = &shim{}
		s.applyAck(1, new(int64(0)))
		s.applyUpdate("a", local.Update{State: &channel.ContainerReport{Exit: &channel.Exit{Code: 1, Message: c.message}}}, now)
		s.shimGone("a", now)
		s.stopIfFinished(now)
		if c.then(&s); s.awaitsRecord() != c.want {
			t.Errorf("%s: the agent waits: %t", name, !c.want)
		}
	}
}

func TestTheWaitForARecordEndsBeforeECSKills(t *testing.T) {
	s, now := newState(), time.Unix(1000, 0)
	unsignalled := s.recordWaitLimit(now)
	s.takeSignal(now)
	if late := s.recordWaitLimit(now.Add(100 * time.Second)); unsignalled != time.Minute || late != 10*time.Second {
		t.Errorf("the agent waits %s, and %s when its signal was 100 s ago", unsignalled, late)
	}
}

func TestAnEssentialExitMakesASignalDue(t *testing.T) {
	now := time.Unix(1000, 0)
	for runOnce, want := range map[bool]time.Time{false: now.Add(ecsStopLag), true: {}} {
		s := newState()
		s.pod, s.hasPod = channel.Pod{RunsToCompletion: runOnce, GraceSeconds: 30, Containers: []channel.Container{{Name: "a", Role: channel.RoleApp}}}, true
		s.shims["a"] = &shim{}
		if s.shimGone("a", now); !s.signalDue.Equal(want) {
			t.Errorf("run once %t: a signal is due at %v", runOnce, s.signalDue)
		}
	}
}
