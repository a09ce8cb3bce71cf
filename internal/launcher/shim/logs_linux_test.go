package shim

import (
	"strings"
	"testing"
	"time"
)

func TestATerminalsLinesEndPlainlyInTheLog(t *testing.T) {
	const shown, want = "a\r\n\r\n10%\r20%\r\r\nb\n", "a\n\n10%\r20%\r\nb\n"
	for cut := range len(shown) {
		var log strings.Builder
		w := &plainLines{to: &log}
		_, _ = w.Write([]byte(shown[:cut]))
		_, _ = w.Write([]byte(shown[cut:]))
		if log.String() != want {
			t.Errorf("cut at %d, the log is %q", cut, log.String())
		}
	}
}

func TestOnlySmallFrequentWritesAreGathered(t *testing.T) {
	for name, c := range map[string]struct {
		every      time.Duration
		full, want bool
	}{
		"a line now and then": {50 * time.Millisecond, false, false},
		"many lines":          {time.Millisecond, false, true},
		"a flood":             {time.Microsecond, true, false},
	} {
		var reads readCounter
		var gathered bool
		for i := range 5 * chattyReads {
			gathered = reads.chatty(time.Unix(0, 0).Add(time.Duration(i)*c.every), c.full) || gathered
		}
		if gathered != c.want {
			t.Errorf("%s: gathered is %t", name, gathered)
		}
	}
}

func TestOnlyASlowClientUsesUpPatience(t *testing.T) {
	for rate, lasts := range map[int]bool{minClientRate / 2: false, minClientRate: true, 100 * minClientRate: true} {
		patience := clientPatience
		for range 60 {
			patience = patienceAfter(patience, time.Second, rate)
		}
		if patience > 0 != lasts || patience > clientPatience {
			t.Errorf("after a minute at %d bytes a second, %s is left", rate, patience)
		}
	}
}
