package task

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/types"
)

// Tasks outlive upgrades, so every format in this file is kept for good.
const (
	startedByPrefix = "fargate-kubelet/"
	groupFormat     = "fk1"
	// The virtual-kubelet/aws-fargate provider's task definition families.
	legacyFamily = ":task-definition/vk-podspec_"
)

// StartedBy is the mark on every task of one node in one Kubernetes cluster.
// ECS allows no dots, and a node name has no underscores, so the swap is lossless.
func StartedBy(nodeName, kubeClusterID string) string {
	return startedByPrefix + strings.ReplaceAll(nodeName, ".", "_") + "/" + kubeClusterID
}

// Owner says which launch of which pod a task is.
type Owner struct {
	UID types.UID
	// Attempt counts from 1. It is 0 for a task that the old provider launched.
	Attempt int
	// NameKey lets a pod wait for a predecessor of the same name that is long deleted.
	NameKey string
}

// NameKey digests a pod's name, which can be too long for a task's group.
func NameKey(namespace, name string) string {
	sum := sha256.Sum256([]byte(namespace + "/" + name))
	return hex.EncodeToString(sum[:10])
}

// Group is the task's group. Events carry it, unlike tags.
func (o Owner) Group() string {
	return strings.Join([]string{groupFormat, string(o.UID), strconv.Itoa(o.Attempt), o.NameKey}, "_")
}

// ClientToken makes RunTask idempotent for this attempt.
func (o Owner) ClientToken() string {
	return string(o.UID) + "-" + strconv.Itoa(o.Attempt)
}

// Legacy reports whether the old provider launched the task.
func (o Owner) Legacy() bool { return o.Attempt == 0 }

// OwnerOf identifies a task for the node whose mark is startedBy. A legacy
// owner proves nothing by itself: it counts only if its pod is on this node.
func OwnerOf(s *Snapshot, startedBy string) (Owner, bool) {
	if s.StartedBy != startedBy {
		if s.StartedBy != "" && strings.Contains(s.DefinitionARN, legacyFamily) {
			return Owner{UID: types.UID(s.StartedBy)}, true
		}
		return Owner{}, false
	}
	parts := strings.Split(s.Group, "_")
	if len(parts) != 4 || parts[0] != groupFormat || parts[1] == "" {
		return Owner{}, false
	}
	attempt, err := strconv.ParseInt(parts[2], 10, 32)
	if err != nil || attempt < 1 {
		return Owner{}, false
	}
	return Owner{UID: types.UID(parts[1]), Attempt: int(attempt), NameKey: parts[3]}, true
}

// The containers that a wrapped task has besides its pod's. No Kubernetes container can have an underscore in its name.
const (
	SetupContainer = "fargate_setup"
	AgentContainer = "fargate_agent"
)
