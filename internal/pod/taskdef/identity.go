package taskdef

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	taskRoleAnnotation       = "fargate-kubelet.io/task-role-arn"
	podRoleAnnotation        = "iam.amazonaws.com/role"
	securityGroupsAnnotation = "fargate-kubelet.io/security-groups"

	// RunTask's own limit.
	maxSecurityGroups = 5
)

// TaskRole returns the role that the pod or its ServiceAccount names, or "". The account may be nil.
// If they disagree neither wins: the pod would run with rights that one author did not intend.
func TaskRole(pod *corev1.Pod, account *corev1.ServiceAccount, opts Options) (arn string, problem *task.Problem) {
	arn, problem = accountRole(pod, account, opts)
	named := strings.TrimSpace(pod.Annotations[podRoleAnnotation])
	if problem != nil || named == "" {
		return arn, problem
	}
	switch roles := allowedRolesNamed(opts.AllowedTaskRoles, pod.Namespace, named); {
	case arn != "" && !slices.Contains(roles, arn):
		return "", refuse("metadata.annotations[%s] names %.300q, but ServiceAccount %q names %q, and a task has one role; remove one of the annotations.",
			podRoleAnnotation, named, account.Name, arn)
	case arn != "":
		return arn, nil
	case len(roles) == 0:
		return "", refuse("metadata.annotations[%s] names %.300q, which is not allowed in namespace %q; "+
			"add the role's ARN to the node's --allowed-task-roles, or remove the annotation.", podRoleAnnotation, named, pod.Namespace)
	case len(roles) > 1:
		return "", refuse("metadata.annotations[%s] names %.300q, which fits %d allowed roles; give its ARN.", podRoleAnnotation, named, len(roles))
	default:
		return roles[0], nil
	}
}

// allowedRolesNamed finds a role by its ARN, its path and name, or its name, in which IAM ignores case.
func allowedRolesNamed(entries []string, namespace, named string) (arns []string) {
	for _, entry := range entries {
		_, arn, _ := SplitAllowed(entry)
		_, withPath, _ := strings.Cut(arn, ":role/")
		fits := arn == named || strings.EqualFold(withPath, strings.TrimPrefix(named, "/")) || strings.EqualFold(path.Base(withPath), named)
		if fits && allowed(entries, namespace, arn) && !slices.Contains(arns, arn) {
			arns = append(arns, arn)
		}
	}
	return arns
}

func accountRole(pod *corev1.Pod, account *corev1.ServiceAccount, opts Options) (arn string, problem *task.Problem) {
	if account == nil {
		return "", nil
	}
	arn = strings.TrimSpace(account.Annotations[taskRoleAnnotation])
	if arn != "" && !allowed(opts.AllowedTaskRoles, pod.Namespace, arn) {
		return "", refuse("spec.serviceAccountName: the annotation %s of ServiceAccount %q names %.300q, which is not allowed in namespace %q; "+
			"add it to the node's --allowed-task-roles, or remove the annotation.", taskRoleAnnotation, account.Name, arn, pod.Namespace)
	}
	return arn, nil
}

// SecurityGroups returns, sorted, the groups that the pod asks for, or nil.
func SecurityGroups(pod *corev1.Pod, opts Options) ([]string, *task.Problem) {
	var groups []string
	for group := range strings.SplitSeq(pod.Annotations[securityGroupsAnnotation], ",") {
		if group = strings.TrimSpace(group); group != "" {
			groups = append(groups, group)
		}
	}
	slices.Sort(groups)
	groups = slices.Compact(groups)
	if len(groups) > maxSecurityGroups {
		return nil, refuse("metadata.annotations[%s] names %d groups, and a task can have %d; remove some.", securityGroupsAnnotation, len(groups), maxSecurityGroups)
	}
	denied := slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return allowed(opts.AllowedSecurityGroups, pod.Namespace, group) })
	if len(denied) > 0 {
		return nil, refuse("metadata.annotations[%s]: %.200q is not allowed in namespace %q; add it to the node's --allowed-security-groups, or remove it.",
			securityGroupsAnnotation, strings.Join(denied, ","), pod.Namespace)
	}
	return groups, nil
}

// SplitAllowed reads an entry of an allow list: VALUE, or NAMESPACE=VALUE.
func SplitAllowed(entry string) (namespace, value string, limited bool) {
	namespace, value, limited = strings.Cut(entry, "=")
	// A role's name may hold "=", but a namespace cannot hold ":".
	if !limited || strings.Contains(namespace, ":") {
		return "", strings.TrimSpace(entry), false
	}
	return strings.TrimSpace(namespace), strings.TrimSpace(value), true
}

func allowed(entries []string, namespace, wanted string) bool {
	return slices.ContainsFunc(entries, func(entry string) bool {
		only, value, limited := SplitAllowed(entry)
		return value == wanted && (!limited || only == namespace)
	})
}
