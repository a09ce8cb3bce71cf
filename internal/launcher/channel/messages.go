package channel

import (
	"strings"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
)

// KindControl is the connection that carries ToAgent and ToNode messages. A new one replaces the last.
const KindControl = "control"

// Heartbeat is the longest that an agent stays silent on the control connection.
const Heartbeat = 15 * time.Second

// RunGap is the least time from one run's FinishedAt to the next one's StartedAt. A container's
// runs share a log stream, and the node tells their lines apart by those times.
const RunGap = 30 * time.Millisecond

// Open is the node's first message on a connection.
type Open struct {
	Kind string `json:"kind"`
	// Revision is the newest that the node knows of. Only a control connection has it.
	Revision int `json:"revision,omitempty"`
	// Owner is whom the connection is for. Only a spare heeds it.
	Owner Owner `json:"owner,omitzero"`
}

// ToAgent carries any of its parts. Volumes are written before anything starts.
type ToAgent struct {
	// Pod is taken once, and ignored after that.
	Pod *Pod `json:"pod,omitempty"`
	// Volumes replace the contents of the volumes that they name.
	Volumes []Volume `json:"volumes,omitempty"`
	Stop    *Stop    `json:"stop,omitempty"`
	// StopContainers names containers to stop for good, each with the pod's grace period, while the others go on.
	StopContainers []string `json:"stopContainers,omitempty"`
	// Renewal answers one name in a ToNode's Renew.
	Renewal *Renewal `json:"renewal,omitempty"`
	// Discovery goes only to a launcher of RevisionServices whose pod has a Cluster.
	Discovery *Discovery `json:"discovery,omitempty"`
	// Ack is the Seq of the last report that the node has given to its syncer.
	Ack int64 `json:"ack,omitempty"`
	// Recorded is the Seq of the last report whose termination messages and restarts are in the pod's status.
	// A node sets it with every Ack, if only to zero. An older node never does, and the agent then does not wait for it.
	Recorded *int64 `json:"recorded,omitempty"`
}

// ToNode is sent when the connection opens and at every change. One with only Usage, or nothing, is a heartbeat.
type ToNode struct {
	Report *Report `json:"report,omitempty"`
	// Events are sent once each. The agent keeps a few while no node is connected.
	Events []Event `json:"events,omitempty"`
	// Renew names Renewable containers that are about to restart. Each is sent once, and an older node does not answer.
	Renew    []string  `json:"renew,omitempty"`
	Interest *Interest `json:"interest,omitempty"`
	// Usage is no part of the pod's state, and is not acknowledged.
	Usage *Usage `json:"usage,omitempty"`
	// Age is how long ago the oldest change to a container in Report happened. It is nil if there is none.
	Age *time.Duration `json:"age,omitempty"`
	// Redacted says that the agent has taken the pod's secrets out of every text but the termination messages.
	Redacted bool `json:"redacted,omitempty"`
}

// Renewal is a container as its ConfigMaps and Secrets now make it.
type Renewal struct {
	// Container has only its Name if there is a Problem. Otherwise its Env and Argv are taken. Argv has
	// just the words from the pod's spec, which replace as many at the end: those before are the image's.
	Container Container `json:"container"`
	// Secrets are as in Pod.
	Secrets [][]byte `json:"secrets,omitempty"`
	// Problem says why the container cannot start, as when its Secret has been deleted.
	Problem string `json:"problem,omitempty"`
}

// Pod is all that the launcher needs to run a pod with the node down.
type Pod struct {
	// RunsToCompletion is set if an app container can end for good. The app containers are then not
	// essential, and the agent ends the task when they have all exited.
	RunsToCompletion bool  `json:"runOnce,omitempty"`
	GraceSeconds     int64 `json:"graceSeconds"`
	// Address is the pod's own, and the default host of probes and hooks.
	Address string `json:"address"`
	// Containers are in start order: init containers and sidecars, then app containers.
	Containers []Container `json:"containers"`
	// Description names the pod in messages. The first release's node sends none.
	Description string `json:"description,omitempty"`
	// Hosts are lines to add to /etc/hosts.
	Hosts   []string `json:"hosts,omitempty"`
	Network *Network `json:"network,omitempty"`
	// Redact has the agent take secrets out of its texts: those in Secrets, and each File that is marked.
	Redact bool `json:"redact,omitempty"`
	// Secrets are the Secrets' values that went into the containers' environments, and from there into their arguments.
	Secrets [][]byte `json:"secrets,omitempty"`
}

// Role is a container's part in its pod.
type Role string

// The roles.
const (
	RoleInit    Role = "init"
	RoleSidecar Role = "sidecar"
	RoleApp     Role = "app"
)

// Container is fully resolved: the launcher expands nothing.
type Container struct {
	Name string   `json:"name"`
	Role Role     `json:"role"`
	Argv []string `json:"argv"`
	// Env is laid over the image's environment.
	Env map[string]string `json:"env,omitempty"`
	// Renewable says that Argv or Env draw on objects that can change, so a restart asks the node for them again.
	Renewable bool `json:"renewable,omitempty"`
	// Restart says after which exits the shim runs the program again. If it is nil, only a sidecar restarts.
	Restart *crashloop.Policy `json:"restart,omitempty"`
	// MayReplaceTask lets the shim give up on restarts that seem to need a fresh root file system. Its exit then ends the task.
	MayReplaceTask bool `json:"mayReplaceTask,omitempty"`

	// Stdin, StdinOnce and TTY are as in the pod's spec.
	Stdin     bool `json:"stdin,omitempty"`
	StdinOnce bool `json:"stdinOnce,omitempty"`
	TTY       bool `json:"tty,omitempty"`

	// User, if set, is what to become after set-up, in a container that was started as root.
	// It is in Docker's form: a name or number, then optionally a colon and a group.
	User   string  `json:"user,omitempty"`
	Groups []int64 `json:"groups,omitempty"`
	// StrictGroups leaves out the groups that the image's /etc/group gives the user.
	StrictGroups    bool `json:"strictGroups,omitempty"`
	NonRoot         bool `json:"nonRoot,omitempty"`
	NoNewPrivileges bool `json:"noNewPrivileges,omitempty"`
	// Symlinks stand in for subPath mounts, which ECS lacks.
	Symlinks   []Symlink  `json:"links,omitempty"`
	Filesystem Filesystem `json:"filesystem,omitzero"`

	Startup   *Probe  `json:"startup,omitempty"`
	Readiness *Probe  `json:"readiness,omitempty"`
	Liveness  *Probe  `json:"liveness,omitempty"`
	PostStart *Action `json:"postStart,omitempty"`
	PreStop   *Action `json:"preStop,omitempty"`
	// StopSignal is a name such as SIGQUIT, or a number. Empty means the one that ECS sends, else SIGTERM.
	StopSignal string `json:"stopSignal,omitempty"`

	MessagePath string `json:"messagePath,omitempty"`
	// MessageLimit is this container's share of the pod's termination messages, in bytes.
	MessageLimit    int  `json:"messageLimit,omitempty"`
	MessageFromLogs bool `json:"messageFromLogs,omitempty"`
}

// RestartPolicy returns Restart, or what its absence stands for.
func (c *Container) RestartPolicy() crashloop.Policy {
	if c.Restart != nil {
		return *c.Restart
	}
	return crashloop.Policy{OnSuccess: c.Role == RoleSidecar, OnFailure: c.Role == RoleSidecar}
}

// Probe has every default filled in.
type Probe struct {
	Action
	DelaySeconds   int32 `json:"delaySeconds,omitempty"`
	PeriodSeconds  int32 `json:"periodSeconds"`
	TimeoutSeconds int32 `json:"timeoutSeconds"`
	Successes      int32 `json:"successes"`
	Failures       int32 `json:"failures"`
	// GraceSeconds replaces the pod's when this probe stops the container.
	GraceSeconds *int64 `json:"graceSeconds,omitempty"`
}

// Action has exactly one part set. Ports are numbers, and an empty host is the pod's address.
type Action struct {
	Exec         []string    `json:"exec,omitempty"`
	HTTP         *HTTPAction `json:"http,omitempty"`
	TCP          *Endpoint   `json:"tcp,omitempty"`
	GRPC         *GRPCAction `json:"grpc,omitempty"`
	SleepSeconds *int64      `json:"sleepSeconds,omitempty"`
}

// Endpoint is where an action connects.
type Endpoint struct {
	Host string `json:"host,omitempty"`
	Port int32  `json:"port"`
}

// HTTPAction is a GET.
type HTTPAction struct {
	Endpoint
	TLS     bool        `json:"tls,omitempty"`
	Path    string      `json:"path,omitempty"`
	Headers [][2]string `json:"headers,omitempty"`
}

// GRPCAction is a standard gRPC health check.
type GRPCAction struct {
	Endpoint
	Service string `json:"service,omitempty"`
}

// Volume is the whole content of one task volume.
type Volume struct {
	// Name is the volume's folder in VolumesDir.
	Name string `json:"name"`
	// Scratch marks an emptyDir: it is opened to every user, and its content is left alone.
	Scratch bool   `json:"scratch,omitempty"`
	Files   []File `json:"files,omitempty"`
	// Dirs are made if absent, with the volume's own mode: subPaths, and mount points of other volumes.
	Dirs []string `json:"dirs,omitempty"`
	// LateDirs counts the subPaths at the end of Dirs that are made only when their container starts,
	// so that an earlier one finds the name free. A launcher of revision 0 makes them at once.
	LateDirs int `json:"lateDirs,omitempty"`
	// Group is the pod's fsGroup.
	Group *int64 `json:"group,omitempty"`
	// Stamp is the node's name for this version of the content. It comes back in reports,
	// so that a new leader knows what need not be sent again.
	Stamp string `json:"stamp,omitempty"`
}

// File has a relative path and its final mode.
type File struct {
	Path  string `json:"path"`
	Data  []byte `json:"data"`
	Mode  uint32 `json:"mode"`
	Owner *int64 `json:"owner,omitempty"`
	// Secret marks a Secret's value or a token.
	Secret bool `json:"secret,omitempty"`
}

// Stop says that the pod is ending. A later one can only shorten the time.
type Stop struct {
	// KillAfter is what is left of the grace period.
	KillAfter time.Duration `json:"killAfter"`
	// Now has the launcher stop the containers and end the task by itself, for a grace
	// period beyond ECS's limit. Otherwise ECS's stop signal is on its way.
	Now bool `json:"now,omitempty"`
	// Deleted says that the pod is being deleted, which no termination message may hold up.
	Deleted bool `json:"deleted,omitempty"`
}

// Report is the whole state of the pod's containers.
type Report struct {
	// Seq rises with each change.
	Seq int64 `json:"seq"`
	// Revision is the launcher's.
	Revision int `json:"revision,omitempty"`
	// Owner is set once a spare is bound.
	Owner Owner `json:"owner,omitzero"`
	// HasPod says that Pod has arrived. Until then no container has started.
	HasPod bool `json:"hasPod,omitempty"`
	// HasCluster says that the Pod came with a Cluster, so that a new leader owes the agent a Discovery.
	HasCluster bool              `json:"hasCluster,omitempty"`
	Containers []ContainerReport `json:"containers,omitempty"`
	// Present names the containers whose shims have connected and not gone, sorted. It is sent before the pod too.
	Present []string `json:"present,omitempty"`
	// Stamps has the Stamp of each volume that has been written.
	Stamps map[string]string `json:"stamps,omitempty"`
}

// ContainerReport is one container. With StartedAt zero and no Exit, it is waiting.
type ContainerReport struct {
	Name string `json:"name"`
	// Reason and Message say why it waits, unless it is only for earlier containers.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
	// StartedAt is set once the process runs and its postStart hook has returned.
	StartedAt time.Time `json:"startedAt,omitzero"`
	// Started and Ready are as in a pod's status.
	Started bool `json:"started,omitempty"`
	Ready   bool `json:"ready,omitempty"`
	// Exit is how the container ended for good. ECS will report the same code.
	Exit *Exit `json:"exit,omitempty"`

	// Restarts counts those inside the task, and rises when a new process starts.
	Restarts int32 `json:"restarts,omitempty"`
	LastExit *Exit `json:"lastExit,omitempty"`
	// User is set once the container has become who it runs as.
	User *User `json:"user,omitempty"`
}

// Exit is how one process ended.
type Exit struct {
	Code int32 `json:"code"`
	// Reason is StartError or OOMKilled, or empty for any other exit.
	Reason     string    `json:"reason,omitempty"`
	Message    string    `json:"message,omitempty"`
	StartedAt  time.Time `json:"startedAt,omitzero"`
	FinishedAt time.Time `json:"finishedAt"`
	// FailedProbeOrHook says that the process was stopped for failing a probe or hook, so that even code 0 is no success.
	FailedProbeOrHook bool `json:"condemned,omitempty"`
	// Conclusive says that ECS has nothing to add: no stop from outside had begun, and no out-of-memory kill is in doubt.
	// Only a ContainerReport's Exit has it. An older launcher never sets it, and an older node ignores it.
	Conclusive bool `json:"conclusive,omitempty"`
}

// Event becomes a Kubernetes Event, with one of the kubelet's reasons. The node drops one whose reason it does not know.
type Event struct {
	Container string `json:"container,omitempty"`
	Warning   bool   `json:"warning,omitempty"`
	Reason    string `json:"reason"`
	Message   string `json:"message"`
}

// Usage is what a task's running containers use, the injected ones included.
type Usage struct {
	Containers []ContainerUsage `json:"containers"`
}

// ContainerUsage is one reading of a container's cgroup. Times are by the task's clock.
type ContainerUsage struct {
	Name string    `json:"name"`
	At   time.Time `json:"at"`
	// StartedAt, if known, is when CPU was zero. A restart inside the task resets neither.
	StartedAt time.Time `json:"startedAt,omitzero"`
	// CPU is in nanoseconds, summed over all cores.
	CPU uint64 `json:"cpu"`
	// The memory figures are in bytes.
	Memory     uint64 `json:"memory"`
	WorkingSet uint64 `json:"workingSet"`
	RSS        uint64 `json:"rss,omitempty"`
}

// The lengths of texts, in bytes, as on a kubelet.
const (
	// MaxText is for an Event, a waiting container and a start error.
	MaxText = 1 << 10
	// MaxTerminationMessage is for one container, and MaxTerminationMessages for all of a pod's.
	MaxTerminationMessage  = 4 << 10
	MaxTerminationMessages = 12 << 10
)

// Clip returns valid text of at most limit bytes.
func Clip(text string, limit int) string {
	return strings.ToValidUTF8(text[:min(len(text), limit)], "")
}

// ReasonStartError marks an Exit whose Message is the launcher's, and not the program's termination message.
const ReasonStartError = "StartError"

// WithTexts returns a copy with change applied to each text that the launcher wrote, and that may quote a secret.
func (c ContainerReport) WithTexts(change func(string) string) ContainerReport {
	c.Message = change(c.Message)
	for _, exit := range []**Exit{&c.Exit, &c.LastExit} {
		if *exit != nil && (*exit).Reason == ReasonStartError {
			changed := **exit
			changed.Message, *exit = change(changed.Message), &changed
		}
	}
	return c
}

// Container returns the named container's report, or nil.
func (r *Report) Container(name string) *ContainerReport {
	for i := range r.Containers {
		if r.Containers[i].Name == name {
			return &r.Containers[i]
		}
	}
	return nil
}
