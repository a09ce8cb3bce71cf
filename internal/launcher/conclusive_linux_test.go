package launcher_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func TestWhichExitsAreConclusive(t *testing.T) {
	for name, test := range map[string]struct {
		end  func(*task, *process)
		code int
		want bool
	}{
		"finished work":                     {func(k *task, _ *process) { k.write("go", "") }, 0, true},
		"the agent is signalled first":      {func(k *task, _ *process) { k.stop() }, 0, false},
		"both are signalled":                {func(k *task, a *process) { k.stop(a) }, 0, false},
		"the agent's signal is yet to come": {func(_ *task, a *process) { a.signal(syscall.SIGTERM) }, 0, false},
		"the node deletes the pod": {func(k *task, _ *process) {
			k.send(channel.ToAgent{Stop: &channel.Stop{KillAfter: time.Hour, Now: true, Deleted: true}})
		}, 0, true},
		"a kill that only ECS can explain": {func(k *task, _ *process) { k.write("kill", ""); k.write("go", "") }, 137, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := startTask(t)
			k.sendPod(true, app("a", "trap 'exit 0' TERM; touch up; "+until("go")+"[ ! -e kill ] || kill -KILL $$"))
			a := k.start("a")
			k.awaitFile("up")
			test.end(k, a)
			equal(t, "conclusive", k.await("a", exited).Exit.Conclusive, test.want)
			a.exits(test.code)
		})
	}
}
