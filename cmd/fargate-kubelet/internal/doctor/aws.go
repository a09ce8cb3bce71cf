package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	ecstypes "github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	eventtypes "github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// maxRulePages bounds the search for rules. A page holds up to 100, and a bus 300 by default.
const maxRulePages = 30

var errNoCluster = errors.New("no such cluster")

// account reads AWS. What several checks need is read once.
type account struct {
	cfg    Config
	sqs    *sqs.Client
	events *eventbridge.Client

	cluster func() (ecstypes.Cluster, error)
	queue   func() (attributes, error)
	// rule is the best of the rules that target the queue, or nil.
	rule func() (*rule, error)
}

// attributes are those of an SQS queue.
type attributes map[string]string

type rule struct {
	name, arn, state, pattern string
	target                    eventtypes.Target
	finding                   finding
}

func newAccount(ctx context.Context, cfg Config) *account {
	a := &account{cfg: cfg, sqs: sqs.NewFromConfig(cfg.AWS), events: eventbridge.NewFromConfig(cfg.AWS)}
	a.cluster = sync.OnceValues(func() (ecstypes.Cluster, error) { return timed(ctx, a.readCluster) })
	a.queue = sync.OnceValues(func() (attributes, error) { return a.readQueue(ctx, cfg.QueueURL) })
	a.rule = sync.OnceValues(func() (*rule, error) { return a.findRule(ctx) })
	return a
}

// callError remembers the permission that a failed call needs.
type callError struct {
	permission string
	cause      error
}

func (e *callError) Error() string { return e.permission + ": " + e.cause.Error() }
func (e *callError) Unwrap() error { return e.cause }

// unread explains a failed call. Its level is fail for what the node needs too,
// and warn for what only the doctor reads.
func unread(l level, what string, err error) finding {
	permission := "the call"
	if call := (*callError)(nil); errors.As(err, &call) {
		permission, err = call.permission, call.cause
	}
	problem := infra.Explain(err)
	f := finding{level: l, text: fmt.Sprintf("cannot read %s: %s", what, problem.Message)}
	switch {
	case badCredentials(err):
		return f.fixBy("give the process valid AWS credentials (EKS Pod Identity, IRSA or the AWS_* variables)")
	case problem.Reason == task.ReasonDenied:
		f.text = fmt.Sprintf("cannot read %s: %s is denied", what, permission)
		return f.fixBy("allow %s to the identity on the credentials line", permission)
	case infra.Permanent(err):
		return f.fixBy("check the flags and AWS_REGION")
	default:
		return f.fixBy("try again; if it lasts, check the route or VPC endpoint for %s", permission)
	}
}

func badCredentials(err error) bool {
	problem := infra.Explain(err)
	return problem.Reason == task.ReasonDenied && problem.AccountWide
}

func (a *account) readIdentity(ctx context.Context) (string, error) {
	out, err := sts.NewFromConfig(a.cfg.AWS).GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return "", &callError{"sts:GetCallerIdentity", err}
	}
	return aws.ToString(out.Arn), nil
}

func (a *account) readCluster(ctx context.Context) (ecstypes.Cluster, error) {
	out, err := ecs.NewFromConfig(a.cfg.AWS).DescribeClusters(ctx, &ecs.DescribeClustersInput{Clusters: []string{a.cfg.Cluster}})
	switch {
	case err != nil:
		return ecstypes.Cluster{}, &callError{"ecs:DescribeClusters", err}
	case len(out.Clusters) == 0:
		return ecstypes.Cluster{}, errNoCluster
	}
	return out.Clusters[0], nil
}

func (a *account) readQueue(ctx context.Context, url string) (attributes, error) {
	return timed(ctx, func(ctx context.Context) (attributes, error) {
		out, err := a.sqs.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{
			QueueUrl: &url, AttributeNames: []sqstypes.QueueAttributeName{sqstypes.QueueAttributeNameAll},
		})
		if err != nil {
			return nil, &callError{"sqs:GetQueueAttributes", err}
		}
		return out.Attributes, nil
	})
}

func (a *account) findQueueURL(ctx context.Context, queue arn.ARN) (string, error) {
	return timed(ctx, func(ctx context.Context) (string, error) {
		out, err := a.sqs.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: &queue.Resource, QueueOwnerAWSAccountId: &queue.AccountID})
		if err != nil {
			return "", &callError{"sqs:GetQueueUrl", err}
		}
		return aws.ToString(out.QueueUrl), nil
	})
}

func queueMissing(err error) bool {
	var missing *sqstypes.QueueDoesNotExist
	return errors.As(err, &missing)
}

// readRules returns the rules of the default bus that target a queue. With an
// error, it returns those that it could read too: a role may be allowed only its own.
func (a *account) readRules(ctx context.Context, queueARN string) (rules []rule, failed error) {
	var names []string
	in := &eventbridge.ListRuleNamesByTargetInput{TargetArn: &queueARN}
	for range maxRulePages {
		out, err := a.events.ListRuleNamesByTarget(ctx, in)
		if err != nil {
			return nil, &callError{"events:ListRuleNamesByTarget", err}
		}
		names = append(names, out.RuleNames...)
		if in.NextToken = out.NextToken; aws.ToString(in.NextToken) == "" {
			break
		}
	}
	for _, name := range names {
		described, err := a.events.DescribeRule(ctx, &eventbridge.DescribeRuleInput{Name: &name})
		if err != nil {
			failed = &callError{"events:DescribeRule", err}
			continue
		}
		// A rule has at most five targets, which one page holds.
		listed, err := a.events.ListTargetsByRule(ctx, &eventbridge.ListTargetsByRuleInput{Rule: &name, Limit: aws.Int32(100)})
		if err != nil {
			failed = &callError{"events:ListTargetsByRule", err}
			continue
		}
		for _, target := range slices.DeleteFunc(listed.Targets, func(t eventtypes.Target) bool { return aws.ToString(t.Arn) != queueARN }) {
			rules = append(rules, rule{
				name: name, arn: aws.ToString(described.Arn), state: string(described.State),
				pattern: aws.ToString(described.EventPattern), target: target,
			})
		}
	}
	return rules, failed
}

func (a *account) readQuota(ctx context.Context, code string) (float64, error) {
	return timed(ctx, func(ctx context.Context) (float64, error) {
		out, err := servicequotas.NewFromConfig(a.cfg.AWS).GetServiceQuota(ctx, &servicequotas.GetServiceQuotaInput{
			ServiceCode: aws.String("fargate"), QuotaCode: &code,
		})
		if err == nil && (out.Quota == nil || out.Quota.Value == nil) {
			err = errors.New("the reply has no value")
		}
		if err != nil {
			return 0, &callError{"servicequotas:GetServiceQuota", err}
		}
		return *out.Quota.Value, nil
	})
}
