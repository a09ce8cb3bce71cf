// Package crashloop is the kubelet's rule for when a container that has exited runs again, and after what back-off.
// The launcher uses it too and must stay small, so it imports only the standard library.
package crashloop

import "time"

// Reason is the waiting reason of a container during the back-off.
const Reason = "CrashLoopBackOff"

const (
	firstDelay = 10 * time.Second
	maxDelay   = 5 * time.Minute
	stableRun  = 10 * time.Minute
)

// Delay is the wait before the next run of a container that has already been restarted
// so many times in a row: none, then 10 s, doubling up to 5 minutes.
func Delay(restarts int) time.Duration {
	if restarts <= 0 {
		return 0
	}
	return min(firstDelay<<min(restarts-1, 16), maxDelay)
}

// Resets reports whether a run was long enough for the count of restarts to begin again.
func Resets(ran time.Duration) bool { return ran > stableRun }
