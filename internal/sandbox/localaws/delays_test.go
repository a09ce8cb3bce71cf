package localaws_test

import (
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

func TestATaskStartsLate(t *testing.T) {
	const delay = 300 * time.Millisecond
	f := start(t, localaws.Config{Timings: localaws.Delays(delay, 0)})
	info := f.reaches(f.run(f.launchOf(server)), "RUNNING")
	if took := info.Container("app").StartedAt.Sub(info.CreatedAt); took < delay {
		t.Errorf("the container started after %s, want at least %s", took, delay)
	}
}

func TestAnExitIsToldLate(t *testing.T) {
	const delay = 100 * time.Millisecond
	f := start(t, localaws.Config{Timings: localaws.Delays(0, delay)})
	toldLate := func(arn, name string) {
		t.Helper()
		f.until(func() bool { info, _ := f.Task(arn); return info.Container(name).ExitCode != nil })
		info, _ := f.Task(arn)
		for _, version := range info.History {
			if c := version.Container(name); c.ExitCode != nil && version.UpdatedAt.Sub(c.StoppedAt) < delay {
				t.Errorf("version %d tells at %s that %s exited at %s", version.Version, version.UpdatedAt, name, c.StoppedAt)
			}
		}
	}
	toldLate(f.run(f.launchOf(shell("app", "exit 0"))), "app")

	arn := f.run(f.launchOf(server, shell("helper", "exit 0")))
	toldLate(arn, "helper")
	equal(t, f.StopTask(arn, "enough"), nil)
	toldLate(arn, "app")
}

func TestTheStopDelayHoldsUpNoStartAndHidesAnExitFromReads(t *testing.T) {
	f := start(t, localaws.Config{Timings: localaws.Delays(0, time.Hour)})
	arn := f.run(f.launchOf(shell("init", "exit 0"), shell("app", "exit 3", after("init", types.ContainerConditionSuccess))))
	f.reaches(arn, "RUNNING")
	task := f.describe(arn).Tasks[0]
	equal(t, *task.DesiredStatus, "RUNNING")
	for _, c := range task.Containers {
		equal(t, *c.LastStatus, map[string]string{"init": "STOPPED", "app": "RUNNING"}[*c.Name])
	}
}
