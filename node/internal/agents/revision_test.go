package agents

import (
	"strings"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

func TestWhatAnOldLauncherIsTooOldFor(t *testing.T) {
	for want, c := range map[string]channel.Container{
		"":                       {Name: "app", Restart: &crashloop.Policy{OnSuccess: true, OnFailure: true}, Renewable: true, Stdin: true, TTY: true},
		"readOnlyRootFilesystem": {Name: "app", Filesystem: channel.Filesystem{ReadOnlyRoot: &channel.ReadOnlyRoot{}}},
		"own restartPolicy":      {Name: "once", Restart: &crashloop.Policy{}},
		"restartPolicyRules":     {Name: "app", Restart: &crashloop.Policy{Rules: []crashloop.Rule{{Codes: []int32{42}}}}},
	} {
		pod := &channel.Pod{Containers: []channel.Container{c}}
		model := &podmodel.Model{Containers: []podmodel.Container{{OwnRestartPolicy: c.Name == "once"}}}
		if got := tooOld(0, model, pod); (got == nil) != (want == "") || got != nil && !strings.Contains(got.Message, want) {
			t.Errorf("got %v, want %q", got, want)
		}
		if got := tooOld(channel.Revision, model, pod); got != nil {
			t.Errorf("the current launcher: %v", got)
		}
	}
}

func TestAnOldLauncherIsNotSilentlyDifferent(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.sources.pod.Store(&channel.Pod{Containers: []channel.Container{{Name: "app", Filesystem: channel.Filesystem{ReadOnlyRoot: &channel.ReadOnlyRoot{}}}}})
	current := b.follow("current")
	current.send(channel.ToNode{Report: &channel.Report{Seq: 1, Revision: channel.Revision}})
	current.receive(isPod)
	old := b.follow("old")
	old.send(channel.ToNode{Report: &channel.Report{Seq: 1}})
	old.awaitReport(func(r intent.Report) bool { return strings.Contains(r.Problem.Message, "update --launcher-image") })

	b.sources.pod.Store(&channel.Pod{Containers: []channel.Container{{Name: "app", TTY: true}}})
	old.refresh()
	if first := old.receive(isPod).Pod.Containers[0]; !first.TTY {
		t.Errorf("the old launcher was sent %+v", first)
	}
	b.awaitEvent(func(e channel.Event) bool { return e.Reason == "NoTerminal" && e.Container == "app" })
}

func TestAnOldLauncherDoesNotDropDNSConfigSilently(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.sources.pod.Store(&channel.Pod{Network: &channel.Network{Searches: []string{"example.com"}}})
	old := b.follow("old")
	old.send(channel.ToNode{Report: &channel.Report{Seq: 1, Revision: channel.RevisionInPlace}})
	old.awaitReport(func(r intent.Report) bool { return strings.Contains(r.Problem.Message, "too old for dnsConfig") })

	b.sources.pod.Store(&channel.Pod{Network: &channel.Network{Options: []string{"ndots:2"}}})
	old.refresh()
	old.receive(isPod)
	b.awaitEvent(func(e channel.Event) bool { return e.Reason == "DNSConfigForming" })
}
