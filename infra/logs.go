package infra

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatchlogs/types"
)

// ErrNoLogStream means that the log group has no such stream, which may yet appear.
var ErrNoLogStream = errors.New("no such log stream")

// Logs reads CloudWatch Logs. It neither paces nor retries, so that its caller
// can count every request against the account's small limit.
type Logs struct{ client *cloudwatchlogs.Client }

// NewLogs makes a client from the result of LoadAWS.
func NewLogs(cfg aws.Config) *Logs {
	return &Logs{cloudwatchlogs.NewFromConfig(cfg, func(o *cloudwatchlogs.Options) {
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
	})}
}

// Page makes one GetLogEvents request.
func (l *Logs) Page(ctx context.Context, in *cloudwatchlogs.GetLogEventsInput) (*cloudwatchlogs.GetLogEventsOutput, error) {
	out, err := within(ctx, callTimeout, l.client.GetLogEvents, in)
	switch {
	case err == nil:
		return out, nil
	case has[*types.ResourceNotFoundException](err) && !containsAny(words(err), "log group does not exist"):
		return nil, ErrNoLogStream
	}
	what := fmt.Sprintf("read the log group %q", aws.ToString(in.LogGroupName))
	return nil, checkFailed(what, "logs:GetLogEvents", "check --log-group and the region", err)
}
