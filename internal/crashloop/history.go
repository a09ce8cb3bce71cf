package crashloop

import "time"

const (
	// briefRun parts a run that failed at once from one that got under way.
	briefRun         = 10 * time.Second
	maxBriefFailures = 3
)

// Run is how one run of a container went.
type Run struct {
	Lasted           time.Duration
	WasReady, Failed bool
}

// History is what a container's runs on one root file system add up to. The zero value has none.
type History struct {
	restarts      int
	ranWell       bool
	briefFailures int
}

// Add notes a run, and returns the wait before the next.
func (h *History) Add(run Run) time.Duration {
	brief := run.Lasted < briefRun
	h.ranWell = h.ranWell || run.WasReady && !brief
	if h.briefFailures++; !brief || !run.Failed {
		h.briefFailures = 0
	}
	if Resets(run.Lasted) {
		h.restarts = 0
	}
	h.restarts++
	return Delay(h.restarts - 1)
}

// BlamesRoot reports whether a container that once ran well now keeps failing at
// once, as it would over a lock file that an earlier run has left behind.
func (h *History) BlamesRoot() bool { return h.ranWell && h.briefFailures >= maxBriefFailures }
