package payload

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// identity is who a container runs as. An empty user is not known until it starts.
type identity struct{ user, group string }

func (id identity) isRoot() bool {
	uid, err := strconv.ParseInt(id.user, 10, 64)
	return id.user == "root" || (err == nil && uid == 0)
}

func (id identity) dropsRoot() bool { return id.user != "" && !id.isRoot() }

// security is the container's context, with the pod's settings where it has none.
func security(pod *corev1.Pod, c *corev1.Container) corev1.SecurityContext {
	own := ptr.Deref(c.SecurityContext, corev1.SecurityContext{})
	if shared := pod.Spec.SecurityContext; shared != nil {
		own.RunAsUser = cmp.Or(own.RunAsUser, shared.RunAsUser)
		own.RunAsGroup = cmp.Or(own.RunAsGroup, shared.RunAsGroup)
		own.RunAsNonRoot = cmp.Or(own.RunAsNonRoot, shared.RunAsNonRoot)
	}
	return own
}

func identityOf(pod *corev1.Pod, c *corev1.Container, image *task.Image) identity {
	var id identity
	context := security(pod, c)
	switch {
	case context.RunAsUser != nil:
		id.user = strconv.FormatInt(*context.RunAsUser, 10)
	case image != nil && len(c.Command) == 0:
		user, group, _ := strings.Cut(image.User, ":")
		id = identity{cmp.Or(user, "0"), group}
	}
	if context.RunAsGroup != nil {
		id.group = strconv.FormatInt(*context.RunAsGroup, 10)
	}
	return id
}

// DropsRoot reports whether the ECS container starts as root, for the launcher to set
// it up and then become its user. The image may be nil, and counts only without a command.
func DropsRoot(pod *corev1.Pod, c *corev1.Container, image *task.Image) bool {
	return identityOf(pod, c, image).dropsRoot()
}

func setUser(out *channel.Container, pod *corev1.Pod, c *corev1.Container, image *task.Image) error {
	id, context := identityOf(pod, c, image), security(pod, c)
	if id.dropsRoot() {
		out.User = strings.TrimSuffix(id.user+":"+id.group, ":")
	}
	if shared := pod.Spec.SecurityContext; shared != nil {
		groups := slices.Clone(shared.SupplementalGroups)
		if shared.FSGroup != nil {
			groups = append(groups, *shared.FSGroup)
		}
		out.Groups = unique(groups)
		out.StrictGroups = ptr.Deref(shared.SupplementalGroupsPolicy, "") == corev1.SupplementalGroupsPolicyStrict
	}
	out.NoNewPrivileges = !ptr.Deref(context.AllowPrivilegeEscalation, true)
	out.NonRoot = ptr.Deref(context.RunAsNonRoot, false)
	if !out.NonRoot || id.user == "" {
		return nil
	}
	where := fmt.Sprintf(`(pod: "%s_%s(%s)", container: %s)`, pod.Name, pod.Namespace, pod.UID, c.Name)
	switch _, err := strconv.ParseInt(id.user, 10, 64); {
	case err != nil:
		return fmt.Errorf("container has runAsNonRoot and image has non-numeric user (%s), cannot verify user is non-root %s", id.user, where)
	case id.isRoot() && context.RunAsUser != nil:
		return fmt.Errorf("container's runAsUser breaks non-root policy %s", where)
	case id.isRoot():
		return fmt.Errorf("container has runAsNonRoot and image will run as root %s", where)
	}
	return nil
}

// soleUser is the runAsUser that all of the pod's containers share, or nil.
func soleUser(pod *corev1.Pod) *int64 {
	var user *int64
	for _, c := range containers(pod) {
		own := security(pod, c).RunAsUser
		if own == nil || (user != nil && *user != *own) {
			return nil
		}
		user = own
	}
	return user
}

func fsGroup(pod *corev1.Pod) *int64 {
	if pod.Spec.SecurityContext == nil {
		return nil
	}
	return pod.Spec.SecurityContext.FSGroup
}

// unique sorts list in place and drops repeats.
func unique[T cmp.Ordered](list []T) []T {
	slices.Sort(list)
	return slices.Compact(list)
}
