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
