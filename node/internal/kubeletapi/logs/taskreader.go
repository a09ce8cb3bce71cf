package logs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// errNotInTask means that the task cannot give the log, or the rest of it, and CloudWatch Logs may.
var errNotInTask = errors.New("the pod's task cannot give the log")

func notInTask(cause any) error { return fmt.Errorf("%w: %v", errNotInTask, cause) }

// taskReader serves one request from the log that a task keeps.
type taskReader struct {
	feed *feed
	opts options
	out  *output
	idle time.Duration
	// archived says that CloudWatch Logs has the log too.
	archived bool

	// skip is how many lines are yet to be passed over, for --tail.
	skip int64
	// mark is nil until the reader has found its place.
	mark *bookmark
}

func (r *taskReader) read(ctx context.Context) error {
	end, err := r.feed.fetch(ctx, channel.NewestLogBlock)
	switch {
	case err != nil:
		return notInTask(err)
	case end.State == channel.LogBroken:
		return notInTask("it has stopped keeping it")
	case r.opts.tail == 0 && (!r.opts.follow || end.State == channel.LogEnded):
		return r.out.finish()
	}
	page, lacksStart, err := r.seek(ctx, end)
	if err != nil {
		return notInTask(err)
	}
	if lacksStart && end.State == channel.LogEnded && r.archived {
		// So the log of a finished run does not depend on whether its task is still there.
		return notInTask("it has dropped the start")
	}
	r.mark = &bookmark{}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	errIdle := refuse(http.StatusRequestTimeout, "no line for %s", r.idle)
	idle := time.AfterFunc(r.idle, func() { cancel(errIdle) })
	defer idle.Stop()
	for offset := 0; ; idle.Reset(r.idle) {
		if !r.opts.follow && page.Block >= end.Block {
			// Without an end, a busy log would be followed for ever.
			page.State = channel.LogEnded
		}
		if err := r.send(page.Records[min(offset, len(page.Records)):]); err != nil {
			return err
		}
		block := page.Block
		switch offset = len(page.Records); page.State {
		case channel.LogOpen:
		case channel.LogContinued:
			block, offset = block+1, 0
		case channel.LogEnded:
			return r.out.finish()
		default:
			return notInTask("it has stopped keeping it")
		}
		if block == end.Block && offset == 0 && len(end.Records) > 0 {
			// The feed's own copy may be older.
			page = end
			continue
		}
		switch page, err = r.feed.await(ctx, block, offset); {
		case errors.Is(err, errIdle):
			return err
		case err != nil:
			return notInTask(err)
		case page.Block != block:
			return notInTask("it has dropped lines that were yet to be read")
		}
	}
}

// seek returns the page in which the wanted lines begin, and whether earlier ones are wanted too but have been dropped.
func (r *taskReader) seek(ctx context.Context, end channel.LogPage) (page channel.LogPage, lacksStart bool, err error) {
	if r.opts.tail == unlimited && r.opts.since.IsZero() && end.Block > 0 {
		page, err = r.feed.fetch(ctx, 0)
		return page, page.Block > 0, err
	}
	// The wanted lines follow a line feed, before which lie tail more. An unfinished last line has none.
	wanted := r.opts.tail
	if _, _, unfinished := survey(end.Records); unfinished && wanted > 0 {
		wanted--
	}
	for page = end; ; {
		first, lineFeeds, _ := survey(page.Records)
		if lineFeeds > wanted {
			r.skip = lineFeeds - wanted
			return page, false, nil
		}
		if wanted -= lineFeeds; page.Block <= 0 || first.Before(r.opts.since) {
			return page, false, nil
		}
		earlier, err := r.feed.fetch(ctx, page.Block-1)
		if err != nil || earlier.Block != page.Block-1 {
			return earlier, true, err
		}
		page = earlier
	}
}

// survey returns the time of the first record, the count of line feeds, and whether text follows the last of those.
func survey(records []byte) (first time.Time, lineFeeds int64, unfinished bool) {
	for at, text := range channel.LogRecords(records) {
		if first.IsZero() {
			first = at
		}
		lineFeeds, unfinished = lineFeeds+int64(bytes.Count(text, lineFeed)), !bytes.HasSuffix(text, lineFeed)
	}
	return first, lineFeeds, unfinished
}

func (r *taskReader) send(records []byte) error {
	for at, text := range channel.LogRecords(records) {
		r.mark.pass(at, text)
		for line := range bytes.Lines(text) {
			if r.skip > 0 {
				r.skip -= int64(bytes.Count(line, lineFeed))
			} else if !at.Before(r.opts.since) {
				if err := r.out.write(at, line); err != nil {
					return err
				}
			}
		}
	}
	if !r.opts.follow {
		// The HTTP status may be unsent, so that a failure can still be an error.
		return nil
	}
	return r.out.flush()
}
