package ledger

import (
	"fmt"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/syncer/internal/pools"
)

var roomyLimits = intent.SpareLimits{CPU: 1 << 20, MaxAge: time.Hour, Unused: 30 * time.Minute}

// withOnePool returns a ledger in which a pod asked for one spare at time 0.
func withOnePool() *Ledger {
	l := withOnePod()
	l.KeepSpares(func(data string) string { return data }, "own-", at(0))
	l.learn(&intent.Pool{Key: "pool", Size: 1, CPU: 256, DefinitionARN: "definition"}, "ns", at(0))
	return l
}

// refill launches the one spare that the pool must lack, and has it pull a digest.
func refill(t *testing.T, l *Ledger, digest string, now time.Time) {
	t.Helper()
	plan := l.TendSpares(roomyLimits, false, now)
	if len(plan.Refills) != 1 {
		t.Fatalf("%d spares are launched, want 1", len(plan.Refills))
	}
	id := plan.Refills[0].Spare
	l.RefillAnswered(plan.Refills[0], task.LaunchResult{Outcome: task.Launched, Snapshot: &task.Snapshot{
		ARN: id.ID, ClusterARN: "cluster/here", StartedBy: "node", Group: id.Group(), Version: 1, CreatedAt: now,
		Containers: []task.Container{{Name: "main", ImageDigest: digest}},
	}}, now)
}

func TestRefillsYieldToPods(t *testing.T) {
	l := withOnePool()
	if plan := l.TendSpares(roomyLimits, true, at(1)); len(plan.Refills) != 0 || !plan.Wake.Equal(at(1.5)) {
		t.Errorf("while pods wait, %d spares are launched, and the next look is at %s", len(plan.Refills), plan.Wake)
	}
	refill(t, l, "a", at(2))
}

func TestAMovedTagReplacesASpareOnlyOnce(t *testing.T) {
	l := withOnePool()
	refill(t, l, "old", at(1))
	for i, digests := range []map[string][]string{nil, {"main": {"index", "old"}}, {"main": nil}} {
		l.DigestsRead("pool", digests, at(2))
		if plan := l.TendSpares(roomyLimits, true, at(2)); len(plan.Stops) != 0 {
			t.Fatalf("answer %d stops %v", i, plan.Stops)
		}
	}
	l.DigestsRead("pool", map[string][]string{"main": {"new"}}, at(3))
	if plan := l.TendSpares(roomyLimits, true, at(3)); len(plan.Stops) != 1 || plan.Stops[0].Cause != pools.StopOutdated {
		t.Fatalf("a moved tag stops %v", plan.Stops)
	}
	refill(t, l, "what only ECS sees", at(4))
	l.DigestsRead("pool", map[string][]string{"main": {"new"}}, at(5))
	if plan := l.TendSpares(roomyLimits, false, at(5)); len(plan.Stops)+len(plan.Refills) != 0 {
		t.Errorf("a registry that disagrees with ECS stops %v", plan.Stops)
	}
}

func TestAnUnusedPoolEnds(t *testing.T) {
	l := withOnePool()
	refill(t, l, "a", at(1))
	for _, c := range []struct {
		at    float64
		stops int
	}{{1799, 0}, {1800, 1}} {
		plan := l.TendSpares(roomyLimits, false, at(c.at))
		if inUse, _ := l.DefinitionsInUse(); len(plan.Stops) != c.stops || len(plan.Refills) != 0 || inUse["definition"] != (c.stops == 0) {
			t.Errorf("at %v s: %d stops, %d launches, and in use %v", c.at, len(plan.Stops), len(plan.Refills), inUse)
		}
	}
}

func TestANamespaceMakesRoomOnlyAmongItsOwnPools(t *testing.T) {
	l := withOnePool()
	learn := func(namespace string, i int) *pool {
		return l.learn(&intent.Pool{Key: fmt.Sprint(namespace, "/", i), Size: 1, CPU: 256}, namespace, at(float64(1+i)))
	}
	first := learn("greedy", 0)
	for i := range 200 {
		learn("greedy", 1+i)
	}
	if l.TendSpares(roomyLimits, true, at(300)); len(l.spares.pools) != 1+maxNamespacePools || l.spares.pools["pool"] == nil || !first.ended {
		t.Fatalf("%d pools are left", len(l.spares.pools))
	}
	learnt := 1 + maxNamespacePools
	for i := range 200 {
		if learn(fmt.Sprint("ns", i), i) != nil {
			learnt++
		}
	}
	if learnt != maxPools {
		t.Errorf("%d pools were learnt, want %d", learnt, maxPools)
	}
}

// ECS lists a stopped task for an hour, and the ledger forgets it within minutes.
func TestOnlyASpareThatWasAwaitedBacksItsPoolOff(t *testing.T) {
	l := withOnePool()
	stopped := func(id task.Spare) task.Snapshot {
		return task.Snapshot{
			ARN: id.ID, ClusterARN: "cluster/here", StartedBy: "node", Group: id.Group(), Version: 9,
			LastStatus: task.StatusStopped, DesiredStatus: task.StatusStopped,
		}
	}
	l.BeginReconcile(at(1)).Described([]task.Snapshot{stopped(task.Spare{Pool: "pool", Namespace: "ns", CPU: 256, ID: "own-earlier"})}, nil, at(1))
	plan := l.TendSpares(roomyLimits, false, at(1))
	if len(plan.Refills) != 1 {
		t.Fatalf("after a read of a forgotten spare, %d are launched, want 1", len(plan.Refills))
	}

	l.Offer(stopped(plan.Refills[0].Spare), at(2), nil)
	if plan := l.TendSpares(roomyLimits, false, at(2)); len(plan.Refills) != 0 {
		t.Errorf("after a spare that never started, %d are launched at once", len(plan.Refills))
	}
}
