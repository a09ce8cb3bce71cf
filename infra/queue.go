package infra

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// QueueBatch is the most messages that one SQS call carries.
const QueueBatch = 10

const (
	longPoll = 20 * time.Second
	// queueCallTimeout is short, so that a hung call to extend visibility leaves time for another.
	queueCallTimeout = 5 * time.Second
)

// Queue is one SQS queue. Only Check retries: the consumer paces its own tries.
type Queue struct {
	client *sqs.Client
	url    string
	region string
}

// Message is one delivery of a queue message.
type Message struct {
	ID   string
	Body string
	// Receipt differs between deliveries, and only the newest is sure to work.
	Receipt string
}

// NewQueue returns a client of the queue at url.
func NewQueue(cfg aws.Config, url string) *Queue {
	client := sqs.NewFromConfig(cfg, func(o *sqs.Options) {
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
		// One bad digest would fail the whole batch, and TLS already guards the bytes.
		o.DisableMessageChecksumValidation = true
	})
	return &Queue{client: client, url: url, region: cfg.Region}
}

// Check confirms that the queue exists and can be reached.
func (q *Queue) Check(ctx context.Context) error {
	what := fmt.Sprintf("SQS queue %q", q.url)
	if parsed, err := url.Parse(q.url); err != nil || parsed.Host == "" || (parsed.Scheme != "https" && parsed.Scheme != "http") {
		return settingError(what + " is not a URL: give --queue-url as https://sqs.REGION.amazonaws.com/ACCOUNT/NAME")
	}
	if strings.HasSuffix(q.url, ".fifo") {
		return settingError(what + " is a FIFO queue, where one waiting event holds up the rest: give --queue-url a standard queue")
	}
	_, err := within(ctx, callTimeout, q.client.GetQueueAttributes, &sqs.GetQueueAttributesInput{
		QueueUrl: &q.url, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameQueueArn},
	}, func(o *sqs.Options) { o.Retryer = newRetryer() })
	if err != nil {
		return checkFailed(what+" in "+q.region, "sqs:GetQueueAttributes", "check --queue-url and AWS_REGION", err)
	}
	return nil
}

// Receive waits up to 20 seconds for messages, and hides them for visibility.
func (q *Queue) Receive(ctx context.Context, visibility time.Duration) ([]Message, error) {
	out, err := within(ctx, longPoll+queueCallTimeout, q.client.ReceiveMessage, &sqs.ReceiveMessageInput{
		QueueUrl:            &q.url,
		MaxNumberOfMessages: QueueBatch,
		WaitTimeSeconds:     seconds(longPoll),
		VisibilityTimeout:   seconds(visibility),
	})
	if err != nil {
		return nil, failed("receive messages", err)
	}
	messages := make([]Message, len(out.Messages))
	for i, m := range out.Messages {
		// The SDK's strings share blocks of memory, so a held receipt would keep the other messages in memory.
		messages[i] = Message{ID: strings.Clone(aws.ToString(m.MessageId)), Body: aws.ToString(m.Body), Receipt: strings.Clone(aws.ToString(m.ReceiptHandle))}
	}
	return messages, nil
}

// Delete deletes up to QueueBatch messages. It returns an error or nil for each receipt.
func (q *Queue) Delete(ctx context.Context, receipts []string) []error {
	const action = "delete messages"
	entries := make([]types.DeleteMessageBatchRequestEntry, len(receipts))
	for i := range receipts {
		entries[i] = types.DeleteMessageBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), ReceiptHandle: &receipts[i]}
	}
	out, err := within(ctx, queueCallTimeout, q.client.DeleteMessageBatch, &sqs.DeleteMessageBatchInput{QueueUrl: &q.url, Entries: entries})
	if err != nil {
		return slices.Repeat([]error{failed(action, err)}, len(receipts))
	}
	return errorOfEach(len(receipts), action, out.Failed)
}

// SetVisibility hides up to QueueBatch messages for so long from now; zero
// releases them. It returns an error or nil for each receipt.
func (q *Queue) SetVisibility(ctx context.Context, receipts []string, visibility time.Duration) []error {
	const action = "change message visibility"
	entries := make([]types.ChangeMessageVisibilityBatchRequestEntry, len(receipts))
	for i := range receipts {
		entries[i] = types.ChangeMessageVisibilityBatchRequestEntry{
			Id: aws.String(strconv.Itoa(i)), ReceiptHandle: &receipts[i], VisibilityTimeout: seconds(visibility),
		}
	}
	out, err := within(ctx, queueCallTimeout, q.client.ChangeMessageVisibilityBatch, &sqs.ChangeMessageVisibilityBatchInput{QueueUrl: &q.url, Entries: entries})
	if err != nil {
		return slices.Repeat([]error{failed(action, err)}, len(receipts))
	}
	return errorOfEach(len(receipts), action, out.Failed)
}

// errorOfEach returns an error or nil for each of a batch's count entries, whose IDs are their indexes.
func errorOfEach(count int, action string, failures []types.BatchResultErrorEntry) []error {
	errs := make([]error, count)
	for _, failure := range failures {
		if i, err := strconv.Atoi(aws.ToString(failure.Id)); err == nil && i >= 0 && i < count {
			errs[i] = fmt.Errorf("%s: %s", action, tidy(aws.ToString(failure.Code)+": "+aws.ToString(failure.Message)))
		}
	}
	return errs
}

func seconds(d time.Duration) int32 { return int32(d / time.Second) }
