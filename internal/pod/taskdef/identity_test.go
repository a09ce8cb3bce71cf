package taskdef

import (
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
			account = &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{taskRoleAnnotation: c.account}}}
		}
		got, problem := TaskRole(pod, account, opts)
		if got != c.want || (problem == nil) != (c.problem == "") || (problem != nil && !strings.Contains(problem.Message, c.problem)) {
			t.Errorf("%+v: got %q, %v", c, got, problem)
		}
	}
}
