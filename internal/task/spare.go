package task

import (
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
)

// Tasks outlive upgrades, so this format is kept for good. The first release takes it as foreign.
const spareFormat = "fk2"

// CPUPerVCPU is how many of ECS's CPU units make one vCPU.
const CPUPerVCPU = 1024

// Spare identifies a task that was started before its pod existed. A task's group never
// changes, so a claimed spare still has this identity. No field holds an underscore.
type Spare struct {
	// Pool is a PoolKey, and Namespace a NamespaceKey.
	Pool, Namespace string
	// CPU is the task's size in ECS's units, so that a new leader can count it against the cap.
	CPU int
	ID  string
}

// PoolKey digests a namespace and all else that pods must share to use the same spares.
func PoolKey(namespace string, shared ...string) string {
	sum := sha256.New()
	for _, part := range append([]string{namespace}, shared...) {
		sum.Write([]byte(strconv.Quote(part)))
	}
	return hex.EncodeToString(sum.Sum(nil)[:16])
}

// NamespaceKey digests a namespace's name.
func NamespaceKey(namespace string) string { return NameKey(namespace, "") }

// Group is the task's group.
func (s Spare) Group() string {
	return strings.Join([]string{spareFormat, s.Pool, s.Namespace, strconv.Itoa(s.CPU), s.ID}, "_")
}

// ClientToken makes RunTask idempotent for this spare, and names its agent on the channel.
func (s Spare) ClientToken() string { return "spare-" + s.ID }

// SpareOf identifies a task that the node whose mark is startedBy started as a spare, claimed since or not.
func SpareOf(s *Snapshot, startedBy string) (Spare, bool) {
	if s.StartedBy != startedBy || !strings.HasPrefix(s.Group, spareFormat+"_") {
		return Spare{}, false
	}
	parts := strings.Split(s.Group, "_")
	if len(parts) != 5 || parts[1] == "" || parts[2] == "" || parts[4] == "" {
		return Spare{}, false
	}
	cpu, err := strconv.ParseInt(parts[3], 10, 32)
	if err != nil || cpu < 1 {
		return Spare{}, false
	}
	return Spare{Pool: parts[1], Namespace: parts[2], CPU: int(cpu), ID: parts[4]}, true
}
