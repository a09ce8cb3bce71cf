package agent

import (
	"slices"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

var (
	never     = &crashloop.Policy{}
	onFailure = &crashloop.Policy{OnFailure: true}
	always    = &crashloop.Policy{OnSuccess: true, OnFailure: true}
	epoch     = time.Unix(1000, 0)
)

// pair is a pod of two containers, first and an app container.
func pair(runsToCompletion bool, first channel.Container, second *crashloop.Policy) *state {
	s := newState()
	first.Name = "first"
	s.pod = channel.Pod{RunsToCompletion: runsToCompletion, GraceSeconds: 30, Containers: []channel.Container{first, {Name: "second", Role: channel.RoleApp, Restart: second}}}
	s.shims["second"] = &shim{}
	return &s
}

func TestWhatAContainersEndMeansForTheTask(t *testing.T) {
	const app, sidecar, initial = channel.RoleApp, channel.RoleSidecar, channel.RoleInit
	const goesOn, ends, abandoned = "goes on", "ends", "abandoned"
	for name, c := range map[string]struct {
		runsToCompletion bool
		role             channel.Role
		policy, other    *crashloop.Policy
		// exit is nil if the shim was killed.
		exit  *channel.Exit
		alone bool
		want  string
	}{
		"an essential shim dies":           {false, app, always, always, nil, false, goesOn},
		"OnFailure, a shim dies":           {true, app, onFailure, onFailure, nil, false, abandoned},
		"OnFailure, it succeeds":           {true, app, onFailure, onFailure, &channel.Exit{}, false, goesOn},
		"OnFailure, the shim gives up":     {true, app, onFailure, onFailure, &channel.Exit{Code: 1}, false, abandoned},
		"OnFailure, stopped alone":         {true, app, onFailure, onFailure, &channel.Exit{Code: 143}, true, goesOn},
		"Always beside Never, a shim dies": {true, app, always, never, nil, false, abandoned},
		"Never beside Always, it fails":    {true, app, never, always, &channel.Exit{Code: 1}, false, goesOn},
		"Never, a shim dies":               {true, app, never, never, nil, false, goesOn},
		"an older node's pod":              {true, app, nil, nil, nil, false, goesOn},
		"a sidecar dies under Always":      {false, sidecar, nil, nil, nil, false, abandoned},
		"a sidecar dies under OnFailure":   {true, sidecar, always, onFailure, nil, false, abandoned},
		"a sidecar dies under Never":       {true, sidecar, always, never, nil, false, goesOn},
		"an init container fails for good": {false, initial, never, always, &channel.Exit{Code: 1}, false, ends},
		"an init container's shim dies":    {false, initial, onFailure, always, nil, false, abandoned},
	} {
		s := pair(c.runsToCompletion, channel.Container{Role: c.role, Restart: c.policy}, c.other)
		s.shims["first"] = &shim{everStarted: true, report: channel.ContainerReport{Exit: c.exit}}
		if c.alone {
			s.stopContainers([]string{"first"}, epoch)
		}
		s.shimGone("first", epoch)
		s.stopIfFinished(epoch)
		got := goesOn
		if s.abandoned {
			got = abandoned
		} else if s.stopping {
			got = ends
		}
		if got != c.want {
			t.Errorf("%s: the task %s, want %s", name, got, c.want)
		}
	}
}

func TestWhenTheNextContainerMayStart(t *testing.T) {
	type report = channel.ContainerReport
	plain, hooked := channel.Container{Role: channel.RoleApp}, channel.Container{Role: channel.RoleApp, PostStart: &channel.Action{}}
	backingOff := &report{Reason: crashloop.Reason, LastExit: &channel.Exit{Code: 1}}
	for name, c := range map[string]struct {
		first channel.Container
		// report is nil if the shim has not connected.
		report        *report
		overdue, want bool
	}{
		"a hook runs":                 {hooked, &report{}, true, false},
		"it has returned":             {hooked, &report{StartedAt: epoch}, false, true},
		"a crash loop":                {hooked, backingOff, false, true},
		"an exit":                     {hooked, &report{Exit: &channel.Exit{Code: 1}}, false, true},
		"absent, with a hook":         {hooked, nil, false, false},
		"absent for too long":         {hooked, nil, true, true},
		"absent, with no hook":        {plain, nil, false, true},
		"an init container backs off": {channel.Container{Role: channel.RoleInit}, backingOff, true, false},
		"a sidecar has not started":   {channel.Container{Role: channel.RoleSidecar}, backingOff, true, false},
	} {
		s := pair(false, c.first, always)
		if s.shimsOverdue = c.overdue; c.report != nil {
			s.shims["first"] = &shim{}
			s.applyUpdate("first", local.Update{State: c.report}, epoch)
		}
		if s.mayStart(1) != c.want {
			t.Errorf("%s: the next may start: %t", name, !c.want)
		}
	}
}

func TestARepeatedStopKeepsAContainersDeadline(t *testing.T) {
	s := pair(true, channel.Container{Role: channel.RoleApp}, never)
	s.stopContainers([]string{"first"}, epoch)
	s.stopContainers([]string{"first"}, epoch.Add(time.Second))
	if own, other := s.killAtOf("first"), s.killAtOf("second"); own.Sub(epoch) != 30*time.Second || !other.IsZero() {
		t.Errorf("it is killed at %v, and its neighbour at %v", own, other)
	}
	if s.applyStop(channel.Stop{KillAfter: time.Second}, epoch); s.killAtOf("first").Sub(epoch) != time.Second {
		t.Errorf("the pod's shorter grace period gives %v", s.killAtOf("first"))
	}
}

func TestTheAgentWaitsUntilARestartIsRecorded(t *testing.T) {
	s := pair(true, channel.Container{}, onFailure)
	s.applyAck(s.seq, new(s.seq))
	s.applyUpdate("second", local.Update{State: &channel.ContainerReport{Restarts: 1}}, epoch)
	before := s.awaitsRecord()
	if s.applyAck(s.seq, new(s.seq)); !before || s.awaitsRecord() {
		t.Errorf("it waits before the record: %t, and after: %t", before, s.awaitsRecord())
	}
}

func TestEachNodeIsAskedOnceForARenewal(t *testing.T) {
	s := pair(true, channel.Container{}, onFailure)
	s.shims["second"].renewal.open = true
	asked := slices.Concat(s.takeRenewalRequests(), s.takeRenewalRequests())
	s.askForRenewalsAgain()
	if asked = append(asked, s.takeRenewalRequests()...); !slices.Equal(asked, []string{"second", "second"}) {
		t.Errorf("two nodes were asked for %v", asked)
	}
}
