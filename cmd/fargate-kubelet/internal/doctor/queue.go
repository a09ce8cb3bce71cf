package doctor

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

const (
	// ECS forgets a stopped task after an hour, so after a longer outage only the queue has its exit code.
	minRetention = 24 * time.Hour
	// A working node keeps the queue all but empty, even in a burst.
	maxBacklog = 100
)

// attributes are those of an SQS queue.
type attributes map[string]string

func (q attributes) number(name string) int {
	n, _ := strconv.Atoi(q[name])
	return n
}

func (q attributes) waiting() int { return q.number("ApproximateNumberOfMessages") }

func (q attributes) inFlight() int { return q.number("ApproximateNumberOfMessagesNotVisible") }

func (a *account) readQueue(ctx context.Context, url string) (attributes, error) {
	out, err := call(ctx, "sqs:GetQueueAttributes", a.sqs.GetQueueAttributes, &sqs.GetQueueAttributesInput{
		QueueUrl: &url, AttributeNames: []sqstypes.QueueAttributeName{sqstypes.QueueAttributeNameAll},
	})
	if err != nil {
		return nil, err
	}
	return out.Attributes, nil
}

func queueMissing(err error) bool {
	_, missing := errors.AsType[*sqstypes.QueueDoesNotExist](err)
	return missing
}

func (a *account) checkQueue(context.Context) finding {
	switch q, err := a.queue(); {
	case queueMissing(err):
		return fail("%s does not exist, or this identity may not see it", a.cfg.QueueURL).fixBy("check --queue-url and AWS_REGION")
	case err != nil:
		return unread(levelFail, a.cfg.QueueURL, err)
	case q["FifoQueue"] == "true":
		return fail("%s is a FIFO queue, where one held event blocks the rest", q["QueueArn"]).fixBy("use a standard queue")
	case q.number("DelaySeconds") > 0:
		return warn("%s delays every event by %ss", q["QueueArn"], q["DelaySeconds"]).fixBy("set DelaySeconds to 0")
	default:
		return ok("%s is a standard queue", q["QueueArn"])
	}
}

func (a *account) onQueue(judge func(attributes) finding) func(context.Context) finding {
	return func(context.Context) finding {
		q, err := a.queue()
		if err != nil {
			return notChecked("queue")
		}
		return judge(q)
	}
}

func judgeEncryption(q attributes) finding {
	switch key := q["KmsMasterKeyId"]; {
	case key == "alias/aws/sqs" || strings.HasSuffix(key, ":alias/aws/sqs"):
		return fail("EventBridge cannot use the key alias/aws/sqs, so no event arrives").
			fixBy("use SQS-managed encryption (SqsManagedSseEnabled), or a key of your own")
	case key != "":
		return ok("key %s; its policy was not read, and must allow events.amazonaws.com kms:GenerateDataKey and kms:Decrypt", key)
	case q["SqsManagedSseEnabled"] == "true":
		return ok("SQS-managed")
	default:
		return warn("none, and events carry pods' plain environment values").fixBy("set SqsManagedSseEnabled to true")
	}
}

func judgeRetention(q attributes) finding {
	retention := time.Duration(q.number("MessageRetentionPeriod")) * time.Second
	if retention < minRetention {
		return warn("%s: a longer outage of the node can lose exit codes", retention).fixBy("set MessageRetentionPeriod to 345600 (4 days) or more")
	}
	return ok("%.3g days", retention.Hours()/24)
}

func judgeBacklog(q attributes) finding {
	f := ok("%d waiting, %d in flight", q.waiting(), q.inFlight())
	if q.waiting() > maxBacklog {
		return warn("%s", f.text).fixBy("check that a replica leads, and read its log for SQS or API server errors")
	}
	return f
}

func (a *account) checkQueueDeadLetters(ctx context.Context) finding {
	q, err := a.queue()
	if err != nil {
		return notChecked("queue")
	}
	var redrive struct{ DeadLetterTargetARN string }
	if json.Unmarshal([]byte(q["RedrivePolicy"]), &redrive) != nil || redrive.DeadLetterTargetARN == "" {
		return warn("the queue has no redrive policy, so a message that cannot be read returns until it expires").
			fixBy("give the queue a RedrivePolicy with a dead-letter queue")
	}
	_, f := a.countDeadLetters(ctx, redrive.DeadLetterTargetARN, "find why in the node's log, then redrive or purge them")
	return f
}

func (a *account) checkTargetDeadLetters(ctx context.Context, r *rule) finding {
	if r.target.DeadLetterConfig == nil || aws.ToString(r.target.DeadLetterConfig.Arn) == "" {
		return warn("the target has no dead-letter queue, so a failed delivery leaves no trace").fixBy("give rule %s's target a DeadLetterConfig", r.name)
	}
	q, f := a.countDeadLetters(ctx, *r.target.DeadLetterConfig.Arn, "mend what their ERROR_MESSAGE attribute names, then purge them")
	if f.level == levelOK {
		// A queue that refuses dead letters is empty too.
		if policy := judgePolicy(q, r); policy.level != levelOK {
			policy.level = levelWarn
			return policy
		}
	}
	return f
}

func (a *account) countDeadLetters(ctx context.Context, queueARN, fix string) (attributes, finding) {
	parsed, err := arn.Parse(queueARN)
	if err != nil {
		return nil, fail("%q is not a queue's ARN", queueARN).fixBy("name an SQS queue")
	}
	var q attributes
	found, err := call(ctx, "sqs:GetQueueUrl", a.sqs.GetQueueUrl, &sqs.GetQueueUrlInput{QueueName: &parsed.Resource, QueueOwnerAWSAccountId: &parsed.AccountID})
	if err == nil {
		q, err = a.readQueue(ctx, aws.ToString(found.QueueUrl))
	}
	switch count := q.waiting() + q.inFlight(); {
	case queueMissing(err):
		return nil, fail("%s does not exist, or this identity may not see it", queueARN).fixBy("create it, or allow sqs:GetQueueUrl and sqs:GetQueueAttributes on it")
	case err != nil:
		return nil, unread(levelWarn, queueARN, err)
	case count > 0:
		return q, fail("%d in %s", count, aws.ToString(found.QueueUrl)).fixBy("%s", fix)
	default:
		return q, ok("none in %s", parsed.Resource)
	}
}

func (a *account) checkQueuePolicy(_ context.Context, r *rule) finding {
	q, _ := a.queue() // a rule is found only through its queue
	return judgePolicy(q, r)
}

func judgePolicy(q attributes, r *rule) finding {
	const allow = "in the queue's policy, allow events.amazonaws.com sqs:SendMessage with aws:SourceArn %s"
	name := q["QueueArn"][strings.LastIndexByte(q["QueueArn"], ':')+1:]
	switch v := allowsSend(q["Policy"], q["QueueArn"], r.arn); {
	case v.answer == yes:
		return ok("%s lets rule %s send", name, r.name)
	case r.target.RoleArn != nil:
		return warn("cannot tell: the target sends as %s", *r.target.RoleArn).fixBy("check that this role may sqs:SendMessage to %s", name)
	case v.answer == unknown:
		return warn("cannot tell whether %s lets rule %s send: its policy has %s", name, r.name, v.why).fixBy("read the policy, or try --canary")
	default:
		return fail("%s does not let rule %s send: %s", name, r.name, v.why).fixBy(allow, r.arn)
	}
}
