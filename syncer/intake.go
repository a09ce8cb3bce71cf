package syncer

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// New pods are taken in somewhat faster than they can be launched, and no
	// faster: a thousand first writes at once would hold up every other pod's status.
	intakeLead  = 1.25
	leastIntake = 25
	intakeBurst = 10
)

// deferNew reports whether a pod must wait for its turn to be taken in, and if so queues it.
// One that can never run is told so at once.
func (s *Syncer) deferNew(uid types.UID) bool {
	var fresh *corev1.Pod
	s.locked(func(time.Time) {
		if s.ledger.AwaitsIntake(uid) {
			fresh = s.ledger.PodByUID(uid)
		}
	})
	deferred := fresh != nil && s.verdicts.of(fresh).Problem == nil
	if deferred {
		s.intake.Add(uid)
	}
	return deferred
}

// takeInForever spends no turn on a pod that has meanwhile gone, or turned out to have a task.
func (s *Syncer) takeInForever(ctx context.Context) {
	turns := rate.NewLimiter(rate.Limit(max(leastIntake, intakeLead*s.cfg.LaunchRate)), intakeBurst)
	for {
		uid, shutDown := s.intake.Get()
		if shutDown {
			return
		}
		var taken bool
		s.locked(func(time.Time) { taken = s.ledger.TakeIn(uid) })
		s.intake.Done(uid)
		if taken && turns.Wait(ctx) == nil {
			s.traffic.giveWay(ctx, writesHoldingLaunches)
		}
	}
}
