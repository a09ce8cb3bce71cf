package pod

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestThePodsRoleAnnotation(t *testing.T) {
	const ours, theirs = "arn:aws:iam::111122223333:role/", "arn:aws:iam::444455556666:role/"
	opts := Options{AllowedTaskRoles: []string{
		ours + "app", "shop=" + ours + "app", "shop=" + ours + "team/worker", "bank=" + ours + "vault", ours + "twin", theirs + "twin",
	}}
	for _, c := range []struct{ pod, account, want, problem string }{
		{pod: ours + "app", want: ours + "app"},
		{pod: " App ", want: ours + "app"},
		{pod: "worker", want: ours + "team/worker"},
		{pod: "/team/worker", want: ours + "team/worker"},
		{pod: "app", account: ours + "app", want: ours + "app"},
		{account: ours + "app", want: ours + "app"},
		{},
		{pod: "pp", problem: "--allowed-task-roles"},
		{pod: "role/app", problem: "--allowed-task-roles"},
		{pod: "vault", problem: `not allowed in namespace "shop"`},
		{pod: theirs + "app", problem: "--allowed-task-roles"},
		{pod: "twin", problem: "give its ARN"},
		{pod: "worker", account: ours + "app", problem: "a task has one role"},
	} {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Annotations: map[string]string{podRoleAnnotation: c.pod}}}
		var account *corev1.ServiceAccount
		if c.account != "" {
			account = &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{TaskRoleAnnotation: c.account}}}
		}
		got, problem := Parse(pod, opts).Model.TaskRole(account, opts)
		if got != c.want || (problem == nil) != (c.problem == "") || (problem != nil && !strings.Contains(problem.Message, c.problem)) {
			t.Errorf("%+v: got %q, %v", c, got, problem)
		}
	}
}

func TestIdentityIsAllowedByTheOperator(t *testing.T) {
	const role = "arn:aws:iam::123456789012:role/a=b"
	pod, account := podOf(t, ""), &corev1.ServiceAccount{}
	account.Annotations = map[string]string{TaskRoleAnnotation: role}
	pod.Annotations = map[string]string{securityGroupsAnnotation: "sg-2, sg-1,sg-2,"}
	for prefix, want := range map[string]bool{"": true, "shop=": true, " shop = ": true, "other=": false, "=": false, "x": false} {
		opts := Options{AllowedTaskRoles: []string{prefix + role}, AllowedSecurityGroups: []string{"sg-1", prefix + "sg-2"}}
		if arn, problem := Parse(pod, opts).Model.TaskRole(account, opts); (arn == role) != want || (!want && !strings.Contains(problem.Message, "--allowed-task-roles")) {
			t.Errorf("%q: got %q, %+v", prefix, arn, problem)
		}
		verdict := Parse(pod, opts)
		groups, problem := verdict.Model.SecurityGroups, verdict.Problem
		if slices.Equal(groups, []string{"sg-1", "sg-2"}) != want || (!want && !strings.Contains(problem.Message, "--allowed-security-groups")) {
			t.Errorf("%q: got %q, %+v", prefix, groups, problem)
		}
	}
	pod.Annotations[securityGroupsAnnotation] = "a,b,c,d,e,f"
	if Parse(pod, Options{AllowedSecurityGroups: strings.Split("abcdef", "")}).Problem == nil {
		t.Error("six groups were accepted")
	}
}

func TestAnnotationsOverrideTheNodesCapacity(t *testing.T) {
	both := Capacity{Spot: true, Fallback: true}
	for _, test := range []struct {
		node, want            Capacity
		kind, fallback, fault string
	}{
		{node: both, want: both},
		{kind: " SPOT\r\n", fallback: " tRue ", want: both},
		{node: both, kind: "ON_DEMAND", want: Capacity{Fallback: true}},
		{node: both, fallback: "false", want: Capacity{Spot: true}},
		{kind: strings.Repeat("cheap", 1000), fault: capacityTypeAnnotation},
		{kind: "spot", fallback: "maybe", fault: spotFallbackAnnotation},
	} {
		var pod corev1.Pod
		pod.Annotations = map[string]string{capacityTypeAnnotation: test.kind, spotFallbackAnnotation: test.fallback}
		verdict := Parse(&pod, Options{Capacity: test.node})
		got, problem := verdict.Model.Capacity, verdict.Problem
		if got != test.want || (problem != nil) != (test.fault != "") ||
			problem != nil && (!strings.Contains(problem.Message, test.fault) || len(problem.Message) > 200) {
			t.Errorf("%.20q, %q: got %+v, %+v", test.kind, test.fallback, got, problem)
		}
	}
}
