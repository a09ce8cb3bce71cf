// Package localaws is a local stand-in for ECS on Fargate, EventBridge delivery, SQS, and parts of
// CloudWatch Logs, Secrets Manager, ECR, STS and Service Quotas. It speaks their wire protocols on
// one HTTP endpoint, and can be made to misbehave in the ways that AWS does.
//
// It is written from AWS's documents and shares no code with the node. It checks neither
// signatures nor IAM policies.
package localaws

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"golang.org/x/time/rate"
)

// Cloud is one account in one Region, with one cluster. Its methods are safe for concurrent use.
type Cloud struct {
	config   Config
	endpoint string
	server   *http.Server
	services map[string]*service
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
	buckets  map[string]*rate.Limiter

	unlimited    atomic.Bool
	addedLatency atomic.Int64
	traffic      traffic
	faults       faults
	bus          bus
	logs         logStore
	secrets      secretStore
	setup        setup

	// mu guards ECS's state, including every task.
	mu          sync.Mutex
	random      *rand.Rand
	readings    Readings
	families    map[string]*family
	definitions []*Definition
	tasks       []*task
	tasksByID   map[string]*task
	tokens      map[string]*launch
	logGroups   map[string]bool
	// cpuInUse holds CPU units by capacity provider.
	cpuInUse  map[string]int
	vcpuQuota float64
}

// Start serves a new, empty account until Close.
func Start(config Config) (*Cloud, error) {
	config = config.withDefaults()
	listener, err := net.Listen("tcp", config.Address)
	if err != nil {
		return nil, fmt.Errorf("start local AWS: %w", err)
	}
	c := &Cloud{
		config:    config,
		endpoint:  "http://" + listener.Addr().String(),
		buckets:   newBuckets(config),
		random:    rand.New(rand.NewPCG(config.Seed, 1)),
		readings:  config.Readings,
		families:  map[string]*family{},
		tasksByID: map[string]*task{},
		tokens:    map[string]*launch{},
		logGroups: map[string]bool{LogGroup: true},
		cpuInUse:  map[string]int{},
		vcpuQuota: config.VCPUQuota,
	}
	for _, group := range config.LogGroups {
		c.logGroups[group] = true
	}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.services = map[string]*service{
		"AmazonEC2ContainerServiceV20141113":   c.ecsService(),
		"AmazonSQS":                            c.sqsService(),
		"Logs_20140328":                        c.logsService(),
		"secretsmanager":                       c.secretsService(),
		"AmazonEC2ContainerRegistry_V20150921": ecrService(),
		"AWSEvents":                            c.eventsService(),
		"ServiceQuotasV20190624":               c.quotasService(),
	}
	c.logs.streams = map[streamName][]logEvent{}
	c.traffic.init()
	c.interruptPolls()
	c.bus.init(config)
	c.server = &http.Server{
		Handler:           http.HandlerFunc(c.serve),
		ReadHeaderTimeout: time.Minute,
		BaseContext:       func(net.Listener) context.Context { return c.ctx },
	}
	c.running.Go(func() { _ = c.server.Serve(listener) })
	return c, nil
}

// Close stops serving, kills every container and waits for them. It may be called more than once.
func (c *Cloud) Close() {
	_ = c.server.Close()
	// Under the lock, so that no task is launched once the wait has begun.
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.running.Wait()
}

// Endpoint is the URL of every service.
func (c *Cloud) Endpoint() string { return c.endpoint }

// Subnets returns the three subnets that exist.
func (c *Cloud) Subnets() []string { return slices.Clone(subnets) }

// Env returns the variables that point an AWS SDK at this cloud and nowhere else. Append it to a process's environment.
func (c *Cloud) Env() []string {
	return []string{
		"AWS_REGION=" + Region,
		"AWS_ENDPOINT_URL=" + c.endpoint,
		"AWS_ENDPOINT_URL_ECS=" + c.endpoint,
		"AWS_ENDPOINT_URL_SQS=" + c.endpoint,
		"AWS_ENDPOINT_URL_CLOUDWATCH_LOGS=" + c.endpoint,
		"AWS_ENDPOINT_URL_SECRETS_MANAGER=" + c.endpoint,
		"AWS_ENDPOINT_URL_ECR=" + c.endpoint,
		"AWS_ENDPOINT_URL_STS=" + c.endpoint,
		"AWS_ENDPOINT_URL_EVENTBRIDGE=" + c.endpoint,
		"AWS_ENDPOINT_URL_SERVICE_QUOTAS=" + c.endpoint,
		"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=false",
		"AWS_ACCESS_KEY_ID=" + accessKeyID,
		"AWS_SECRET_ACCESS_KEY=" + secretKey,
		"AWS_SESSION_TOKEN=",
		"AWS_PROFILE=",
		"AWS_DEFAULT_PROFILE=",
		"AWS_EC2_METADATA_DISABLED=true",
		"AWS_CONFIG_FILE=" + os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	}
}

// SDKConfig configures SDK clients for this cloud, with the SDK's default retries.
func (c *Cloud) SDKConfig() aws.Config {
	return aws.Config{
		Region:       Region,
		BaseEndpoint: aws.String(c.endpoint),
		Credentials:  credentials.NewStaticCredentialsProvider(accessKeyID, secretKey, ""),
	}
}

// SetReadings replaces Config.Readings.
func (c *Cloud) SetReadings(readings Readings) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.readings = readings
}

// SetVCPUQuota replaces Config.VCPUQuota.
func (c *Cloud) SetVCPUQuota(vcpus float64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.vcpuQuota = vcpus
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d <= 0 {
		return true
	}
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
