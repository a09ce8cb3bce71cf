package retention

import (
	"context"
	"fmt"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"
)

// fixture tracks one ARN, with a retention of an hour.
type fixture struct {
	*Tracker
	clock *clocktesting.FakePassiveClock
	start time.Time
}

func newFixture() fixture {
	clock := clocktesting.NewFakePassiveClock(time.Now())
	return fixture{NewTracker(clock), clock, clock.Now()}
}

func (f fixture) at(minutes time.Duration) { f.clock.SetTime(f.start.Add(minutes * time.Minute)) }

func (f fixture) expiredAt(minutes time.Duration) bool {
	f.at(minutes)
	return f.Expired([]string{"arn"}, nil, time.Hour)["arn"]
}

func TestAnyUseRestartsTheRetention(t *testing.T) {
	f := newFixture()
	if f.expiredAt(0) || f.expiredAt(59) || !f.expiredAt(60) {
		t.Fatal("it did not expire an hour after it was first seen")
	}
	f.at(61)
	f.Hold(t.Context(), "pod", "arn")
	f.Release("pod")
	if f.Retire("arn") || f.expiredAt(61) || f.expiredAt(120) || !f.expiredAt(121) {
		t.Fatal("a brief use did not keep it for another hour")
	}
	if !f.Retire("arn") || f.Hold(t.Context(), "pod", "arn") || f.Use("arn") {
		t.Error("a retired ARN was used")
	}
	if f.Restore("arn"); !f.Use("arn") {
		t.Error("a restored ARN cannot be used")
	}
}

func TestTheRetentionStartsWhenAHoldEnds(t *testing.T) {
	for name, end := range map[string]func(fixture){
		"released": func(f fixture) { f.Release("pod") },
		"replaced": func(f fixture) { f.Hold(t.Context(), "pod", "other") },
	} {
		f := newFixture()
		f.Hold(t.Context(), "pod", "arn")
		if f.expiredAt(100) {
			t.Fatal("it expired while it was held")
		}
		f.at(110)
		if end(f); f.expiredAt(169) || !f.expiredAt(170) {
			t.Errorf("it did not expire an hour after it was %s", name)
		}
	}
}

func TestACancelledLaunchHoldsNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if f := newFixture(); f.Hold(ctx, "pod", "arn") || f.expiredAt(0) || !f.expiredAt(60) {
		t.Error("the ARN was held")
	}
}

func TestRecordsAreBoundedWithoutACleanUp(t *testing.T) {
	f := newFixture()
	for i := range maxRecords + 1 {
		f.Use(fmt.Sprint(i))
	}
	if !f.Use("arn") || len(f.lastUsed) != maxRecords {
		t.Errorf("there are %d records", len(f.lastUsed))
	}
	if f.expiredAt(60) || !f.expiredAt(120) {
		t.Error("an ARN with no record did not count as just used")
	}
}
