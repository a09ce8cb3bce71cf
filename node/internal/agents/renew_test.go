package agents

import (
	"slices"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func isRenewal(m channel.ToAgent) bool { return m.Renewal != nil }

func TestOnlyWhatTheNodeKnowsIsRenewed(t *testing.T) {
	t.Parallel()
	a := newBench(t).follow("pod")
	a.sources.secret.Store(new("current"))
	// The request comes ahead of the connection's first report.
	a.send(channel.ToNode{Renew: []string{"stranger", unreadable, "app"}})
	a.send(running(1))
	if got := a.receive(isRenewal).Renewal.Container; got.Name != "app" || got.Env["KEY"] != "current" {
		t.Errorf("the first answer is %+v", got)
	}
}

func TestAFloodOfRenewalsIsPaced(t *testing.T) {
	t.Parallel()
	began, a := time.Now(), newBench(t).follow("pod")
	a.sources.secret.Store(new("current"))
	a.send(running(1))
	const answers = renewalBurst + 2
	for range answers {
		a.send(channel.ToNode{Renew: slices.Repeat([]string{"app"}, 100)})
		a.receive(isRenewal)
	}
	if reads, allowed := a.sources.renewals.Load(), renewalBurst+time.Since(began).Seconds(); float64(reads) > allowed {
		t.Errorf("%d renewals of %.1f allowed", reads, allowed)
	}
}
