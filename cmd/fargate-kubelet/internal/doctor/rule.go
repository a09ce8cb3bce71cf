package doctor

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	eventtypes "github.com/aws/aws-sdk-go-v2/service/eventbridge/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	eventSource = "aws.ecs"
	eventType   = "ECS Task State Change"
	// maxRulePages bounds the search for rules. A page holds up to 100, and a bus 300 by default.
	maxRulePages = 30
)

// rule is an EventBridge rule with one of its targets, which is the queue.
type rule struct {
	name, arn, state, pattern string
	target                    eventtypes.Target
	finding                   finding
}

// origin is what all task events of the node share. An empty clusterARN is unknown.
type origin struct {
	clusterARN, nodeName string
	// kubeClusterID is empty if it could not be read.
	kubeClusterID string
}

// samples are events from a task's life, by dotted field name.
func (o origin) samples() (events []map[string]string) {
	for _, status := range [][2]string{
		{"PROVISIONING", "RUNNING"}, {"PENDING", "RUNNING"}, {"RUNNING", "RUNNING"}, {"RUNNING", "STOPPED"}, {"DEPROVISIONING", "STOPPED"}, {"STOPPED", "STOPPED"},
	} {
		event := map[string]string{
			"version": "0", "source": eventSource, "detail-type": eventType,
			"detail.startedBy":  task.StartedBy(o.nodeName, o.kubeClusterID),
			"detail.group":      task.Owner{UID: "00000000-0000-0000-0000-000000000000", Attempt: 1, NameKey: task.NameKey("default", "sample")}.Group(),
			"detail.launchType": "FARGATE", "detail.lastStatus": status[0], "detail.desiredStatus": status[1],
		}
		if cluster, err := arn.Parse(o.clusterARN); err == nil {
			prefix := strings.TrimSuffix(o.clusterARN, cluster.Resource)
			taskARN := prefix + "task/" + strings.TrimPrefix(cluster.Resource, "cluster/") + "/" + strings.Repeat("0", 32)
			event["account"], event["region"], event["resources"] = cluster.AccountID, cluster.Region, taskARN
			event["detail.clusterArn"], event["detail.taskArn"] = o.clusterARN, taskARN
			event["detail.taskDefinitionArn"] = prefix + "task-definition/" + taskdef.FamilyPrefix(event["detail.startedBy"]) + "sample:1"
		}
		events = append(events, event)
	}
	return events
}

// pattern is one that matches the node's events.
func (o origin) pattern() string {
	detail := map[string]any{"startedBy": []any{map[string]string{"prefix": task.StartedBy(o.nodeName, "")}}}
	if o.clusterARN != "" {
		detail["clusterArn"] = []string{o.clusterARN}
	}
	text, _ := json.Marshal(map[string]any{"source": []string{eventSource}, "detail-type": []string{eventType}, "detail": detail})
	return string(text)
}

func (a *account) origin(ctx context.Context) origin {
	cluster, _ := a.cluster()
	return origin{aws.ToString(cluster.ClusterArn), a.cfg.Node.Name, kubeClusterID(ctx, a.cfg)}
}

// readRules returns the rules of the default bus that target a queue. With an
// error, it returns those that it could read too: a role may be allowed only its own.
func (a *account) readRules(ctx context.Context, queueARN string) (rules []rule, failed error) {
	var names []string
	in := &eventbridge.ListRuleNamesByTargetInput{TargetArn: &queueARN}
	for range maxRulePages {
		out, err := call(ctx, "events:ListRuleNamesByTarget", a.events.ListRuleNamesByTarget, in)
		if err != nil {
			return nil, err
		}
		names = append(names, out.RuleNames...)
		if in.NextToken = out.NextToken; aws.ToString(in.NextToken) == "" {
			break
		}
	}
	for _, name := range names {
		described, err := call(ctx, "events:DescribeRule", a.events.DescribeRule, &eventbridge.DescribeRuleInput{Name: &name})
		if err != nil {
			failed = err
			continue
		}
		// A rule has at most five targets, which one page holds.
		listed, err := call(ctx, "events:ListTargetsByRule", a.events.ListTargetsByRule, &eventbridge.ListTargetsByRuleInput{Rule: &name, Limit: aws.Int32(100)})
		if err != nil {
			failed = err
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

func (a *account) findRule(ctx context.Context) (*rule, error) {
	q, err := a.queue()
	if err != nil {
		return nil, err
	}
	rules, err := timed(ctx, func(ctx context.Context) ([]rule, error) { return a.readRules(ctx, q["QueueArn"]) })
	if len(rules) == 0 {
		return nil, err
	}
	from := a.origin(ctx)
	for i := range rules {
		rules[i].finding = judgeRule(&rules[i], from)
	}
	best := slices.MinFunc(rules, func(x, y rule) int {
		return cmp.Or(cmp.Compare(x.finding.level, y.finding.level), cmp.Compare(judgeTarget(ctx, &x).level, judgeTarget(ctx, &y).level))
	})
	if best.finding.level == levelFail && err != nil {
		return nil, err // the one that could not be read may be right
	}
	return &best, nil
}

func (a *account) checkRule(ctx context.Context) finding {
	if _, err := a.queue(); err != nil {
		return notChecked("queue")
	}
	switch r, err := a.rule(); {
	case err != nil:
		return unread(levelWarn, "the queue's rules", err)
	case r == nil:
		return fail("no rule on the default event bus targets the queue").fixBy("add one, with the pattern %s", a.origin(ctx).pattern())
	default:
		return r.finding
	}
}

func (a *account) onRule(judge func(context.Context, *rule) finding) func(context.Context) finding {
	return func(ctx context.Context) finding {
		r, _ := a.rule()
		if r == nil {
			return notChecked("rule")
		}
		return judge(ctx, r)
	}
}

func judgeRule(r *rule, from origin) finding {
	if !strings.HasPrefix(r.state, "ENABLED") {
		return fail("%s is %s", r.name, r.state).fixBy("aws events enable-rule --name %s", r.name)
	}
	v := applicability{answer: yes}
	for _, event := range from.samples() {
		v = v.and(matchPattern(r.pattern, event))
	}
	switch {
	case v.answer == yes:
		return ok("%s is enabled and matches this node's events", r.name)
	case v.answer == unknown:
		return warn("cannot tell whether %s matches this node's events: its pattern has %s", r.name, v.why).fixBy("read the pattern, or try --canary")
	case from.kubeClusterID == "" && strings.Contains(r.pattern, task.StartedBy(from.nodeName, "")):
		return warn("cannot tell whether %s matches this node's events: they carry the UID of namespace kube-system", r.name).fixBy("allow get on that namespace")
	default:
		return fail("%s does not match this node's events: %s", r.name, v.why).fixBy("check --node-name and --cluster, or use the pattern %s", from.pattern())
	}
}

func judgeTarget(_ context.Context, r *rule) finding {
	t := r.target
	if path := aws.ToString(t.InputPath); t.Input != nil || t.InputTransformer != nil || path != "" && path != "$" {
		return fail("%s of rule %s changes the event, so the node cannot read it", aws.ToString(t.Id), r.name).
			fixBy("remove the target's Input, InputPath and InputTransformer")
	}
	return ok("gets the whole event")
}
