package main

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/quantity"
)

const (
	envPrefix = "FARGATE_KUBELET_"
	// RunTask's own limits.
	maxSubnets        = 16
	maxSecurityGroups = 5
)

var (
	clusterPattern = regexp.MustCompile(`^(arn:[a-z-]+:ecs:[a-z0-9-]+:\d{12}:cluster/)?[\w-]{1,255}$`)
	regionPattern  = regexp.MustCompile(`^[a-z]+(-[a-z0-9]+)+$`)
	rolePattern    = regexp.MustCompile(`^arn:[a-z-]+:iam::\d{12}:role/\S+$`)
)

// options are the settings of a node.
type options struct {
	podOptions
	providerOptions
	apiOptions

	region                  string
	cluster, queueURL       string
	subnets, securityGroups []string
	assignPublicIP          bool
	executionRoleARN        string
	logGroup                string
	platformVersion         string
	capacityType            string
	spot, spotFallback      bool
	definitionRetention     time.Duration

	kubeconfig, nodeName, arch string
	cpu, memory                string
	maxPods                    int64
	capacity                   corev1.ResourceList

	reconcileInterval, startTimeout time.Duration
	retryWindow, consistencyWindow  time.Duration
	launchRate                      float64

	metricsAddress string
	profileAddress string
	leaderElect    bool
	logLevel       slog.Level
}

func (o *options) register(f *pflag.FlagSet) {
	o.registerPods(f)
	o.registerProvider(f)
	o.registerAPI(f)
	f.StringVar(&o.region, "region", "", "AWS region of the ECS cluster (default: the SDK's own, such as AWS_REGION)")
	f.StringVar(&o.cluster, "cluster", "", "name or ARN of the ECS cluster (required)")
	f.StringVar(&o.queueURL, "queue-url", "", "URL of the SQS queue that gets this node's task events (required)")
	f.StringSliceVar(&o.subnets, "subnets", nil, "subnet IDs for tasks, comma-separated (required)")
	f.StringSliceVar(&o.securityGroups, "security-groups", nil, "security group IDs for tasks, comma-separated (default: the VPC's)")
	f.BoolVar(&o.assignPublicIP, "assign-public-ip", false, "give each task a public address")
	f.StringVar(&o.executionRoleARN, "execution-role-arn", "", "IAM role with which ECS pulls images and writes logs")
	f.StringVar(&o.logGroup, "log-group", "", "CloudWatch Logs group for containers' output; needs --execution-role-arn")
	f.StringVar(&o.platformVersion, "platform-version", "LATEST", "Fargate platform version")
	f.StringVar(&o.capacityType, "capacity-type", "on-demand", "capacity for pods that do not choose: on-demand or spot")
	f.BoolVar(&o.spotFallback, "spot-fallback", false, "launch on-demand when a Spot pod finds no capacity or is interrupted")
	f.DurationVar(&o.definitionRetention, "definition-retention", time.Hour, "how long an unused task definition or pull secret is kept; 0 keeps all")

	f.StringVar(&o.kubeconfig, "kubeconfig", "", "kubeconfig file (default: KUBECONFIG, the pod's service account, ~/.kube/config)")
	f.StringVar(&o.nodeName, "node-name", "fargate-kubelet", "name of the Node; also --nodename")
	f.StringVar(&o.arch, "arch", "amd64", "CPU architecture of the node's tasks: amd64 or arm64")
	f.Int64Var(&o.maxPods, "max-pods", 5000, "pods that the Node has room for")
	f.StringVar(&o.cpu, "cpu", "100k", "CPU that the Node offers to the scheduler")
	f.StringVar(&o.memory, "memory", "1Pi", "memory that the Node offers to the scheduler")

	f.DurationVar(&o.reconcileInterval, "reconcile-interval", time.Minute, "time between full reconciles")
	f.Float64Var(&o.launchRate, "launch-rate", 20, "most launches a second")
	f.DurationVar(&o.startTimeout, "start-timeout", 10*time.Minute, "how long a task may start no container before it is replaced")
	f.DurationVar(&o.retryWindow, "retry-window", 24*time.Hour, "how long after its failure another provider's pod is still retried")
	f.DurationVar(&o.consistencyWindow, "ecs-consistency-window", 5*time.Minute, "how long ECS may call a new task missing before that is believed")

	f.StringVar(&o.metricsAddress, "metrics-address", ":8080", "host:port for /metrics, /healthz and /readyz")
	f.StringVar(&o.profileAddress, "profile-address", "", "host:port for Go's /debug/pprof, with no authentication (default off)")
	f.BoolVar(&o.leaderElect, "leader-elect", true, "work only while holding the node's leader lease")
	f.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "`level` of the log: debug, info, warn or error")
}

func envName(flag string) string {
	return envPrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// applyEnvironment sets each flag that the command line left alone from its variable.
func applyEnvironment(flags *pflag.FlagSet, getenv func(string) string) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		value := strings.TrimSpace(getenv(envName(flag.Name)))
		if flag.Changed || value == "" || err != nil {
			return
		}
		if flags.Set(flag.Name, value) != nil {
			err = fmt.Errorf("%s is %q, which is not a valid %s: %s", envName(flag.Name), value, flag.Value.Type(), flag.Usage)
		}
	})
	return err
}

// complete adds the settings of --provider-config, tidies all, and returns the first that is wrong.
func (o *options) complete() error {
	if err := o.applyProviderConfig(); err != nil {
		return err
	}
	o.region = strings.ToLower(strings.TrimSpace(o.region))
	for _, text := range []*string{&o.cluster, &o.queueURL, &o.executionRoleARN, &o.logGroup, &o.platformVersion, &o.nodeName} {
		*text = strings.TrimSpace(*text)
	}
	o.subnets, o.securityGroups = tidyIDs(o.subnets), tidyIDs(o.securityGroups)
	for _, check := range []func() error{o.checkProvider, o.checkRequired, o.checkAWS, o.completeNode, o.completePods, o.completeAPI, o.checkRunning} {
		if err := check(); err != nil {
			return o.withOrigin(err)
		}
	}
	return nil
}

func tidyIDs(values []string) (ids []string) {
	for _, id := range strings.Fields(strings.ToLower(strings.Join(values, " "))) {
		if !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (o *options) checkRequired() error {
	var missing []string
	for flag, value := range map[string]string{"cluster": o.cluster, "queue-url": o.queueURL, "subnets": strings.Join(o.subnets, "")} {
		if value == "" {
			missing = append(missing, fmt.Sprintf("--%s (or %s)", flag, envName(flag)))
		}
	}
	if slices.Sort(missing); len(missing) > 0 {
		return fmt.Errorf("missing settings: give %s", strings.Join(missing, ", "))
	}
	return nil
}

func (o *options) checkAWS() error {
	queue, err := url.Parse(o.queueURL)
	switch {
	case o.region != "" && !regionPattern.MatchString(o.region):
		return fmt.Errorf("--region %q is not a region's code, such as us-east-1", o.region)
	case !clusterPattern.MatchString(o.cluster):
		return fmt.Errorf("--cluster %q is not an ECS cluster's name or ARN", o.cluster)
	case err != nil || (queue.Scheme != "https" && queue.Scheme != "http") || queue.Host == "" || len(queue.Path) < 2:
		return fmt.Errorf("--queue-url %q is not a queue's URL, such as https://sqs.REGION.amazonaws.com/ACCOUNT/NAME", o.queueURL)
	case o.executionRoleARN != "" && !rolePattern.MatchString(o.executionRoleARN):
		return fmt.Errorf("--execution-role-arn %q is not a role's ARN, such as arn:aws:iam::ACCOUNT:role/NAME", o.executionRoleARN)
	case o.logGroup != "" && o.executionRoleARN == "":
		return errors.New("--log-group needs --execution-role-arn: ECS writes logs with that role")
	}
	if o.spot, err = podmodel.ParseCapacityType(o.capacityType); err != nil {
		return fmt.Errorf("--capacity-type %q is not one that Fargate has: %w", o.capacityType, err)
	}
	if err := checkIDs("subnets", "subnet-", o.subnets, maxSubnets); err != nil {
		return err
	}
	return checkIDs("security-groups", "sg-", o.securityGroups, maxSecurityGroups)
}

func checkIDs(flag, prefix string, ids []string, limit int) error {
	if len(ids) > limit {
		return fmt.Errorf("--%s has %d IDs, and ECS takes at most %d", flag, len(ids), limit)
	}
	for _, id := range ids {
		if !strings.HasPrefix(id, prefix) {
			return fmt.Errorf("--%s has %q: give IDs that begin with %s, separated by commas", flag, id, prefix)
		}
	}
	return nil
}

func (o *options) completeNode() error {
	// The name is also the value of the hostname label.
	if len(validation.IsDNS1123Subdomain(o.nodeName)) > 0 || len(o.nodeName) > validation.LabelValueMaxLength {
		return fmt.Errorf("--node-name %q is not valid: use at most 63 lower-case letters, digits, '-' and '.'", o.nodeName)
	}
	switch strings.ToLower(strings.TrimSpace(o.arch)) {
	case "amd64", "x86_64":
		o.arch = "amd64"
	case "arm64", "aarch64":
		o.arch = "arm64"
	default:
		return fmt.Errorf("--arch %q is not one that Fargate has: use amd64 or arm64", o.arch)
	}
	if o.maxPods < 1 {
		return fmt.Errorf("--max-pods is %d: give at least 1", o.maxPods)
	}
	o.capacity = corev1.ResourceList{
		corev1.ResourcePods:             *resource.NewQuantity(o.maxPods, resource.DecimalSI),
		corev1.ResourceEphemeralStorage: resource.MustParse("1Pi"),
	}
	for name, text := range map[corev1.ResourceName]string{corev1.ResourceCPU: o.cpu, corev1.ResourceMemory: o.memory} {
		amount, err := quantity.Parse(strings.ReplaceAll(text, " ", ""))
		if errors.Is(err, quantity.ErrExtreme) {
			return fmt.Errorf("--%s is %.64q: %w", name, text, err)
		}
		if err != nil || amount.Sign() <= 0 {
			return fmt.Errorf("--%s %.64q is not a positive quantity, such as 200 or 512Gi", name, text)
		}
		o.capacity[name] = amount
	}
	return nil
}

func (o *options) checkRunning() error {
	switch {
	case o.reconcileInterval < time.Second:
		return fmt.Errorf("--reconcile-interval is %s: give at least 1s", o.reconcileInterval)
	case o.startTimeout < time.Second:
		return fmt.Errorf("--start-timeout is %s: give at least 1s", o.startTimeout)
	case o.definitionRetention != 0 && o.definitionRetention < time.Second:
		return fmt.Errorf("--definition-retention is %s: give at least 1s, or 0 to keep every definition", o.definitionRetention)
	case o.retryWindow < 0:
		return fmt.Errorf("--retry-window is %s: give 0s or more", o.retryWindow)
	case o.consistencyWindow < time.Second || o.consistencyWindow > 10*time.Minute:
		return fmt.Errorf("--ecs-consistency-window is %s: give 1s to 10m", o.consistencyWindow)
	case math.IsNaN(o.launchRate) || o.launchRate < 0.01 || o.launchRate > 1000:
		return fmt.Errorf("--launch-rate is %v: give 0.01 to 1000 launches a second", o.launchRate)
	}
	for flag, address := range map[string]string{"metrics-address": o.metricsAddress, "kubelet-address": o.kubeletAddress} {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return fmt.Errorf("--%s %q is not host:port, such as :8080 or 127.0.0.1:8080", flag, address)
		}
	}
	return nil
}
