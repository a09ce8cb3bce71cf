package logs

import (
	"bytes"
	"errors"
	"net/http"
	"time"
	"unicode/utf8"
)

const (
	// timeFormat is the kubelet's.
	timeFormat = "2006-01-02T15:04:05.000000000Z07:00"
	// maxEvent is the size at which the awslogs driver cuts a line, on a character's boundary.
	maxEvent  = 256<<10 - 26
	chunkSize = 32 << 10
)

var lineFeed = []byte("\n")

// errEnough ends a read that has given all that was asked for.
var errEnough = errors.New("enough")

// output turns lines into the response.
type output struct {
	w          http.ResponseWriter
	stall      time.Duration
	timestamps bool
	// room is how many more bytes the client wants.
	room int64

	pending []byte
	// midLine means that the last write was only a part of a longer line.
	midLine bool
	// begun means that the status is sent, and broken that the client takes no more.
	begun, broken bool
}

// event writes an event of CloudWatch Logs, which has no line feed.
func (o *output) event(at time.Time, message string) error {
	if cut := len(message) > maxEvent-utf8.UTFMax && len(message) <= maxEvent; !cut {
		message += "\n"
	}
	return o.write(at, []byte(message))
}

// write takes a line, or a part of one.
func (o *output) write(at time.Time, line []byte) error {
	before := len(o.pending)
	if o.timestamps && !o.midLine {
		o.pending = append(at.UTC().AppendFormat(o.pending, timeFormat), ' ')
	}
	o.pending, o.midLine = append(o.pending, line...), !bytes.HasSuffix(line, lineFeed)
	taken := min(int64(len(o.pending)-before), o.room)
	o.pending, o.room = o.pending[:before+int(taken)], o.room-taken
	if o.room == 0 {
		return o.finish()
	}
	if len(o.pending) >= chunkSize {
		return o.flush()
	}
	return nil
}

// endLine ends a line whose rest will not come.
func (o *output) endLine() {
	if o.midLine {
		o.pending, o.midLine, o.room = append(o.pending, '\n'), false, o.room-1
	}
}

// finish sends what is pending, and ends the read.
func (o *output) finish() error {
	if err := o.flush(); err != nil {
		return err
	}
	return errEnough
}

// flush sends what is pending, or at least the status.
func (o *output) flush() error {
	o.allowWrite()
	o.w.Header().Set("Content-Type", "text/plain")
	o.begun = true
	_, err := o.w.Write(o.pending)
	if err == nil {
		err = http.NewResponseController(o.w).Flush()
	}
	o.pending, o.broken = o.pending[:0], err != nil
	return err
}

// allowWrite sets the deadline for the client to take the next bytes. Over HTTP/1.1, which is all
// that the server speaks, a deadline that passes between writes does no harm.
func (o *output) allowWrite() {
	if !o.broken {
		// This fails only on a closed connection, as the write will.
		_ = http.NewResponseController(o.w).SetWriteDeadline(time.Now().Add(o.stall))
	}
}

// notice adds a line of the node's own, if the client still listens.
func (o *output) notice(text string) {
	if o.broken {
		return
	}
	o.endLine()
	o.pending = append(o.pending, text+"\n"...)
	_ = o.flush()
}
