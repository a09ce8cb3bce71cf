package channel

import (
	"encoding/binary"
	"iter"
	"time"
)

// KindLog reads the log of one run of a container. Its request is a LogRequest. The agent then sends a LogPage
// when the log changes, at least every Heartbeat, and in answer to each LogFetch. It hangs up if it lacks the log.
// The node shares one connection among all of a run's readers, so their number costs the task nothing.
const KindLog = "log"

// A log is a series of numbered blocks, each of whole records. A record is eight bytes
// of Unix nanoseconds, two of length, and text: whole lines, or a part of one line.
const (
	LogBlockSize    = 64 << 10
	LogRecordHeader = 10
	MaxLogText      = LogBlockSize/4 - LogRecordHeader
	// NewestLogBlock stands for the number of the block that is being written.
	NewestLogBlock = -1
)

// LogRequest names a run by the Restarts that its ContainerReport has.
type LogRequest struct {
	Container string `json:"container"`
	Restarts  int32  `json:"restarts,omitempty"`
}

// LogFetch asks for a whole block. If that has been dropped, the answer is the oldest that has not.
type LogFetch struct {
	Block int64 `json:"block"`
}

// LogState says what follows a page.
type LogState string

// The states.
const (
	// LogOpen says that the block may grow.
	LogOpen LogState = ""
	// LogContinued says that the next block has begun.
	LogContinued LogState = "continued"
	// LogEnded says that the run has written nothing more, and is over.
	LogEnded LogState = "ended"
	// LogBroken says that whatever more the run writes is not kept.
	LogBroken LogState = "broken"
)

// LogPage is a block from Offset to its present end.
type LogPage struct {
	// Fetched marks the answer to a LogFetch. Any other page is of the newest block, and leaves out what the last such page had.
	Fetched bool     `json:"fetched,omitempty"`
	Block   int64    `json:"block"`
	Offset  int      `json:"offset,omitempty"`
	Records []byte   `json:"records,omitempty"`
	State   LogState `json:"state,omitempty"`
}

// AppendLogRecord takes at most MaxLogText bytes of text.
func AppendLogRecord(records []byte, at time.Time, text []byte) []byte {
	records = binary.BigEndian.AppendUint64(records, uint64(at.UnixNano()))
	return append(binary.BigEndian.AppendUint16(records, uint16(len(text))), text...)
}

// LogTextSize returns the length of the text that follows a record's header.
func LogTextSize(header []byte) int { return int(binary.BigEndian.Uint16(header[8:])) }

// LogRecords yields each record's time and text, up to any that is cut short.
func LogRecords(records []byte) iter.Seq2[time.Time, []byte] {
	return func(yield func(time.Time, []byte) bool) {
		for rest := records; len(rest) >= LogRecordHeader; {
			end := LogRecordHeader + LogTextSize(rest)
			if end > len(rest) || !yield(time.Unix(0, int64(binary.BigEndian.Uint64(rest))), rest[LogRecordHeader:end]) {
				return
			}
			rest = rest[end:]
		}
	}
}
