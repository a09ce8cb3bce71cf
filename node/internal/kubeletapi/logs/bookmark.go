package logs

import (
	"bytes"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// bookmark is how far a reader got in a task's log, for CloudWatch Logs to go on from there.
// The shim stamps a line before the log driver does, so no later line has an earlier time there.
// An earlier line that the driver read late is given twice, since it cannot be told from a new one.
type bookmark struct {
	// at is cut to the millisecond, as the times in CloudWatch Logs are.
	at time.Time
	// lines are the first of those passed in that millisecond.
	lines []byte
}

// pass notes a record. The mark stays before an unfinished line.
func (b *bookmark) pass(at time.Time, text []byte) {
	if !bytes.HasSuffix(text, lineFeed) {
		return
	}
	if at = at.Truncate(time.Millisecond); !at.Equal(b.at) {
		b.at, b.lines = at, b.lines[:0]
	}
	if len(b.lines) < channel.LogBlockSize {
		b.lines = append(b.lines, text...)
	}
}

// passed counts each of the lines, without its line feed.
func (b *bookmark) passed() map[string]int {
	counts := map[string]int{}
	for line := range bytes.Lines(b.lines) {
		counts[string(bytes.TrimSuffix(line, lineFeed))]++
	}
	return counts
}
