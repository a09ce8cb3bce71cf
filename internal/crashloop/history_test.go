package crashloop_test

import (
	"slices"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
)

func TestHistoryBacksOffUntilALongRun(t *testing.T) {
	var h crashloop.History
	var delays []time.Duration
	for _, lasted := range []time.Duration{0, time.Minute, 0, time.Hour, 0} {
		delays = append(delays, h.Add(crashloop.Run{Lasted: lasted})/time.Second)
	}
	if !slices.Equal(delays, []time.Duration{0, 10, 20, 0, 10}) {
		t.Errorf("the delays are %d seconds", delays)
	}
}

func TestHistoryBlamesTheRoot(t *testing.T) {
	well, unready := crashloop.Run{Lasted: time.Minute, WasReady: true, Failed: true}, crashloop.Run{Lasted: time.Minute, Failed: true}
	fails, succeeds := crashloop.Run{WasReady: true, Failed: true}, crashloop.Run{WasReady: true}
	for name, c := range map[string]struct {
		runs []crashloop.Run
		want bool
	}{
		"three quick failures": {[]crashloop.Run{well, fails, fails, fails}, true},
		"only two":             {[]crashloop.Run{well, fails, fails}, false},
		"not in a row":         {[]crashloop.Run{well, fails, fails, unready, fails}, false},
		"it never lasted":      {[]crashloop.Run{fails, fails, fails, fails}, false},
		"it was never ready":   {[]crashloop.Run{unready, fails, fails, fails}, false},
		"quick successes":      {[]crashloop.Run{well, succeeds, succeeds, succeeds}, false},
	} {
		var h crashloop.History
		for _, run := range c.runs {
			h.Add(run)
		}
		if h.BlamesRoot() != c.want {
			t.Errorf("%s: the root is blamed: %t", name, !c.want)
		}
	}
}
