package crashloop_test

import (
	"math"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
)

func TestDelayIsTheKubelets(t *testing.T) {
	for restarts, seconds := range map[int]time.Duration{0: 0, 1: 10, 2: 20, 3: 40, 4: 80, 5: 160, 6: 300, 7: 300, math.MaxInt: 300} {
		if got := crashloop.Delay(restarts); got != seconds*time.Second {
			t.Errorf("after %d restarts the delay is %s, want %d s", restarts, got, seconds)
		}
	}
}

func TestOnlyARunOfOverTenMinutesResets(t *testing.T) {
	if crashloop.Resets(10*time.Minute) || !crashloop.Resets(10*time.Minute+time.Second) {
		t.Error("the limit is not 10 minutes")
	}
}
