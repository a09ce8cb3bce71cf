package doctor

import (
	"context"
	"errors"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
)

const (
	onDemandQuota = "L-3032A538"
	spotQuota     = "L-36FBB829"
	// newAccountVCPUs is a new account's quota, for on-demand and Spot alike.
	newAccountVCPUs = 6
)

func (a *account) checks() []check {
	if err := a.cfg.AWSErr; err != nil {
		return []check{{"credentials", func(context.Context) finding {
			return fail("nothing in AWS was checked: %v", err).fixBy("correct AWS_REGION, the other AWS_* variables or ~/.aws/config")
		}}}
	}
	return []check{
		{"credentials", a.checkCredentials},
		{"cluster", a.checkCluster},
		{"queue", a.checkQueue},
		{"queue-encryption", a.onQueue(judgeEncryption)},
		{"queue-retention", a.onQueue(judgeRetention)},
		{"queue-backlog", a.onQueue(judgeBacklog)},
		{"rule", a.checkRule},
		{"target", a.onRule(judgeTarget)},
		{"queue-policy", a.onRule(a.checkQueuePolicy)},
		{"dead-letters-target", a.onRule(a.checkTargetDeadLetters)},
		{"dead-letters-queue", a.checkQueueDeadLetters},
		{"quota-on-demand", a.checkQuota(onDemandQuota, !a.cfg.Spot)},
		{"quota-spot", a.checkQuota(spotQuota, a.cfg.Spot)},
	}
}

func (a *account) checkCredentials(ctx context.Context) finding {
	identity, err := timed(ctx, a.readIdentity)
	switch {
	case err == nil:
		return ok("%s in %s", identity, a.cfg.AWS.Region)
	case infra.Permanent(err):
		return unread(levelFail, "the caller's identity", err)
	default:
		// With Pod Identity the node never calls STS, so it may have no route there.
		return unread(levelWarn, "the caller's identity", err)
	}
}

func (a *account) checkCluster(context.Context) finding {
	cluster, err := a.cluster()
	status, hasSpot := aws.ToString(cluster.Status), slices.Contains(cluster.CapacityProviders, "FARGATE_SPOT")
	const attach = "add FARGATE_SPOT to the cluster's capacity providers (aws ecs put-cluster-capacity-providers)"
	switch {
	case errors.Is(err, errNoCluster):
		return fail("%s does not exist in %s", a.cfg.Cluster, a.cfg.AWS.Region).fixBy("check --cluster and AWS_REGION")
	case err != nil:
		return unread(levelFail, "cluster "+a.cfg.Cluster, err)
	case status != "ACTIVE":
		return fail("%s is %s", a.cfg.Cluster, status).fixBy("create the cluster again, or check --cluster")
	case hasSpot:
		return ok("%s is active, with FARGATE_SPOT", aws.ToString(cluster.ClusterArn))
	case a.cfg.Spot:
		return fail("%s lacks FARGATE_SPOT, and --capacity-type is spot", a.cfg.Cluster).fixBy(attach)
	case a.cfg.SpotFallback:
		return warn("%s lacks FARGATE_SPOT, though --spot-fallback expects Spot pods", a.cfg.Cluster).fixBy(attach)
	default:
		return ok("%s is active, without FARGATE_SPOT: no pod can ask for Spot", aws.ToString(cluster.ClusterArn))
	}
}

// checkQuota fails only where no pod of the node's default capacity can start.
func (a *account) checkQuota(code string, isDefault bool) func(context.Context) finding {
	return func(ctx context.Context) finding {
		const raise = "aws service-quotas request-service-quota-increase --service-code fargate --quota-code %s --desired-value VCPUS"
		switch vcpus, err := a.readQuota(ctx, code); {
		case err != nil:
			return unread(levelWarn, "quota "+code, err)
		case vcpus == 0 && isDefault:
			return fail("0 vCPUs: no task can start").fixBy(raise, code)
		case vcpus <= newAccountVCPUs:
			return warn("%.0f vCPUs at once, as on a new account: further pods will wait", vcpus).fixBy(raise, code)
		default:
			return ok("%.0f vCPUs at once, shared by the account in this Region", vcpus)
		}
	}
}
