package agents

import (
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func TestASpareIsBelievedOnlyAboutTheOwnerThatItWasBoundTo(t *testing.T) {
	b, spare, claimant := newBench(t), task.Spare{ID: "one"}, task.Owner{UID: "pod", Attempt: 2, NameKey: "key"}
	key := b.pool.cfg.Key
	var err error
	b.acceptor, err = channel.NewAcceptor(key.Public(), key.LaunchValue(spare.ClientToken()), channel.KindControl)
	must(t, err)
	reports := make(chan intent.SpareReport, 16)
	b.pool.FollowSpare("arn", &intent.SpareLink{Spare: spare, Addresses: []string{"127.0.0.1"}, Report: func(r intent.SpareReport) { reports <- r }})
	b.pool.BindSpare("arn", claimant)

	a := &fakeAgent{bench: b}
	// answer takes a new connection, on which the bind must be asked for again.
	answer := func(alter func(*channel.Owner)) intent.SpareReport {
		a.accept()
		var asked channel.ToSpare
		must(t, channel.Read(a.conn, channel.MaxToSpare, &asked))
		alter(&asked.Bind)
		a.send(channel.ToNode{Report: &channel.Report{Seq: 1, Owner: asked.Bind, Present: []string{"app"}, HasPod: true}})
		return <-reports
	}
	for what, alter := range map[string]func(*channel.Owner){
		"another pod":          func(o *channel.Owner) { o.UID = "other" },
		"another attempt":      func(o *channel.Owner) { o.Attempt++ },
		"another name":         func(o *channel.Owner) { o.NameKey = "other" },
		"no seal":              func(o *channel.Owner) { o.Seal = "" },
		"another spare's seal": func(o *channel.Owner) { *o = b.pool.boundAs(task.Spare{ID: "two"}, claimant) },
	} {
		if got := answer(alter); got != (intent.SpareReport{}) {
			t.Errorf("with %s, the syncer was told %+v", what, got)
		}
	}
	if got := answer(func(*channel.Owner) {}); got.Owner != claimant || got.Agent == nil || got.Agent.HasPod || len(got.Agent.Present) != 1 {
		t.Errorf("of the true owner, the syncer was told %+v", got)
	}
}
