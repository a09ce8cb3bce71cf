package main

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func TestFiguresAreMediansOfEachRunsOwnRatio(t *testing.T) {
	const ms = time.Millisecond
	lags, floors := []sample{{4 * ms, 2 * ms}, {30 * ms, 90 * ms}, {8 * ms, 8 * ms}}, []sample{{2 * ms}, {10 * ms}, {1 * ms, 2 * ms}}
	got := medianOfRuns(func(run int) figures { return lags[run].against(floors[run]) })
	want := figures{"p50": 8, "p99": 8, "floor p50": 2, "floor p99": 2, "ratio p50": 3, "ratio p99": 4}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestAPollerIsHeldBackByItsPeriodOrByECS(t *testing.T) {
	for _, c := range []struct {
		pods, batch int
		want        time.Duration
	}{{100, 1, 5 * time.Second}, {5000, 1, 250 * time.Second}, {5000, 100, 5 * time.Second}, {20_001, 100, 10050 * time.Millisecond}} {
		if got := pollingRound(c.pods, c.batch); got != c.want {
			t.Errorf("%d pods, %d to a read: got %s, want %s", c.pods, c.batch, got, c.want)
		}
	}
}
