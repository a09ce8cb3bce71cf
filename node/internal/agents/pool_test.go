package agents

import (
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func TestTheLastReportLastsAsLongAsThePod(t *testing.T) {
	t.Parallel()
	a := newBench(t).follow("pod")
	a.send(running(1))
	reported := a.awaitReport(hasSeq(1))
	a.pool.Follow("pod", nil)
	if got := a.pool.LastReport("pod"); got != reported {
		t.Errorf("after the channel's end, got %+v", got)
	}
	a.gone.Store("pod", true)
	a.pool.Follow("pod", nil)
	if len(a.pool.lastReports) != 0 {
		t.Errorf("after the pod's end, the pool keeps %+v", a.pool.lastReports)
	}
}

func TestAPodThatIsGoneGetsNoEvent(t *testing.T) {
	t.Parallel()
	a, message := newBench(t).follow("pod"), running(1)
	a.gone.Store("pod", true)
	message.Events = []channel.Event{{Reason: "Killing"}}
	a.send(message)
	a.awaitReport(hasSeq(1))
	if len(a.events) != 0 {
		t.Errorf("recorded %+v", a.events)
	}
}
