// Package infra holds the clients of the outside world, AWS and Kubernetes,
// with their deadlines, pacing and error classes, and the metrics endpoint.
package infra

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go/logging"
	"github.com/aws/smithy-go/middleware"

	"github.com/fargate-kubelet/fargate-kubelet/internal/fence"
	"github.com/fargate-kubelet/fargate-kubelet/internal/metrics"
)

const (
	userAgent = "fargate-kubelet"
	// callTimeout covers one AWS call with its retries.
	callTimeout = 20 * time.Second
	dialTimeout = 5 * time.Second
	// The SDK keeps 10, so a burst would pay a TLS handshake for most calls.
	idleConnsPerHost = 128

	pageSize = 100
	// maxPages allows a million items. A longer list is taken to be endless.
	maxPages = 10_000
)

// LoadAWS reads region, credentials and endpoint from the SDK's own settings, and then the overrides.
// Clients made from the result count their requests and obey the leader's fence.
func LoadAWS(ctx context.Context, m *metrics.Set, overrides ...func(*config.LoadOptions) error) (aws.Config, error) {
	client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
		t.MaxIdleConnsPerHost = idleConnsPerHost
		t.MaxIdleConns = 4 * idleConnsPerHost
		t.TLSHandshakeTimeout = dialTimeout
	}).WithDialerOptions(func(d *net.Dialer) { d.Timeout = dialTimeout })

	// The SDK's own logger writes unstructured lines to standard error.
	options := []func(*config.LoadOptions) error{config.WithHTTPClient(client), config.WithLogger(logging.Nop{})}
	cfg, err := config.LoadDefaultConfig(ctx, append(options, overrides...)...)
	if err != nil {
		return aws.Config{}, fmt.Errorf("read the AWS settings (check the AWS_* variables and ~/.aws/config): %w", err)
	}
	if cfg.Region == "" {
		return aws.Config{}, errors.New("no AWS region is set: set AWS_REGION to the ECS cluster's region")
	}
	cfg.APIOptions = append(cfg.APIOptions, awsmiddleware.AddUserAgentKey(userAgent), fenceAndCount(m))
	return cfg, nil
}

// fenceAndCount sits inside the retry loop and after signing, so it sees every send.
func fenceAndCount(m *metrics.Set) func(*middleware.Stack) error {
	step := middleware.FinalizeMiddlewareFunc("FenceAndCount", func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
		if err := fence.Check(ctx); err != nil {
			return middleware.FinalizeOutput{}, middleware.Metadata{}, fencedError{err}
		}
		out, metadata, err := next.HandleFinalize(ctx, in)
		service, operation := strings.ToLower(strings.ReplaceAll(awsmiddleware.GetServiceID(ctx), " ", "")), awsmiddleware.GetOperationName(ctx)
		result := resultLabel(err)
		m.AWSCalls.WithLabelValues(service, operation, result).Inc()
		// The series is made on every call, so that rate() sees the first throttle.
		throttles := m.AWSThrottles.WithLabelValues(service, operation)
		if result == resultThrottled {
			throttles.Inc()
		}
		return out, metadata, err
	})
	return func(stack *middleware.Stack) error { return stack.Finalize.Add(step, middleware.After) }
}

// noteConnection sets connected once the request has a connection to go out
// on. It is added after signing, so that fetching credentials does not count.
func noteConnection(connected *atomic.Bool) func(*middleware.Stack) error {
	trace := func(httptrace.GotConnInfo) { connected.Store(true) }
	step := middleware.FinalizeMiddlewareFunc("NoteConnection", func(ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler) (middleware.FinalizeOutput, middleware.Metadata, error) {
		return next.HandleFinalize(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: trace}), in)
	})
	return func(stack *middleware.Stack) error { return stack.Finalize.Add(step, middleware.After) }
}

// newRetryer retries briefly: every caller has a longer loop of its own. The
// SDK's retry budget is off because its error would hide AWS's.
func newRetryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxBackoff = time.Second
		o.RateLimiter = ratelimit.None
	})
}

// within makes one call of an SDK client, with a deadline.
func within[In, Out, Option any](ctx context.Context, timeout time.Duration, call func(context.Context, In, ...Option) (Out, error), in In, options ...Option) (Out, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return call(ctx, in, options...)
}

// allPages calls read with each page's token, nil at first, until it returns none, and joins the pages' items.
// The SDK's paginators follow a repeated token for ever, or take it for the end of a whole list.
func allPages[T any](action string, read func(token *string) (items []T, next *string, err error)) (all []T, _ error) {
	var token *string
	for range maxPages {
		items, next, err := read(token)
		if err != nil {
			return nil, err
		}
		all = append(all, items...)
		if aws.ToString(next) == "" {
			return all, nil
		}
		if *next == aws.ToString(token) {
			break
		}
		token = next
	}
	return nil, fmt.Errorf("%s: the pages do not end", action)
}
