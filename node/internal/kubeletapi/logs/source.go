package logs

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const maxPageEvents = 10_000

// source pages through one stream between two times, at the shared pace.
type source struct {
	*Handler
	// names are those that the stream may have. Once it is found, only its own is left.
	names       []string
	from, until time.Time
	lane        lane
}

type page struct {
	events            []types.OutputLogEvent
	forward, backward string
	// end means that nothing lies further in the direction read. An empty page alone does not.
	end bool
	// asked is when the request was sent: what had arrived by then is in the answer.
	asked time.Time
}

func (s *source) after(ctx context.Context, token string) (page, error) {
	p, err := s.fetch(ctx, token, true, maxPageEvents)
	p.end = p.forward == token
	return p, err
}

func (s *source) before(ctx context.Context, token string, events int64) (page, error) {
	p, err := s.fetch(ctx, token, false, int32(min(events, maxPageEvents)))
	p.end = p.backward == token
	return p, err
}

func (s *source) fetch(ctx context.Context, token string, forward bool, limit int32) (p page, err error) {
	in := &cloudwatchlogs.GetLogEventsInput{LogGroupName: &s.cfg.Group, StartFromHead: &forward, Limit: &limit}
	if token != "" {
		in.NextToken = &token
	}
	if s.from.UnixMilli() > 0 {
		in.StartTime = new(s.from.UnixMilli())
	}
	if !s.until.IsZero() {
		in.EndTime = new(s.until.UnixMilli())
	}
	for _, name := range s.names {
		in.LogStreamName = &name
		if p, err = s.call(ctx, in); err == nil {
			s.names = []string{name}
		}
		if !errors.Is(err, infra.ErrNoLogStream) {
			break
		}
	}
	return p, err
}

// call retries throttling for as long as the client waits, and an outage for a while.
func (s *source) call(ctx context.Context, in *cloudwatchlogs.GetLogEventsInput) (page, error) {
	var failingSince time.Time
	backoff := wait.Backoff{Duration: s.timings.minPoll / 4, Factor: 2, Jitter: 2, Cap: s.timings.maxPoll / 2, Steps: math.MaxInt}
	for {
		if err := s.pacer.wait(ctx, s.lane); err != nil {
			return page{}, err
		}
		asked := time.Now()
		out, err := s.cfg.Logs.Page(ctx, in)
		switch {
		case err == nil:
			return page{events: out.Events, forward: aws.ToString(out.NextForwardToken), backward: aws.ToString(out.NextBackwardToken), asked: asked}, nil
		case errors.Is(err, infra.ErrNoLogStream), infra.Permanent(err):
			return page{asked: asked}, err
		case infra.Explain(err).Reason == task.ReasonThrottled:
			failingSince = time.Time{}
		case failingSince.IsZero():
			failingSince = asked
		case time.Since(failingSince) > s.timings.outage:
			return page{}, err
		}
		if err := pause.For(ctx, backoff.Step()); err != nil {
			return page{}, err
		}
	}
}
