// Package channel is the contract between the node and the launcher inside a task:
// where things are, who may connect, and what is said. It imports no other
// module, to keep the launcher small.
//
// Tasks outlive upgrades. Within one Protocol, fields and message kinds may be
// added, and both sides ignore those that they do not know; nothing is removed or
// changes its meaning.
package channel

// Protocol is negotiated by ALPN. A node offers every version that it ever spoke.
const Protocol = "fargate-kubelet/1"

// DefaultPort is where the agent listens.
const DefaultPort = 17250

// Paths inside a task.
const (
	// ImageBinary is the launcher in its own image. The set-up container runs it with
	// the argument "setup", and the agent container with "agent".
	ImageBinary = "/fargate-launcher"
	// Dir is a task volume: writable in the injected containers, read-only in the pod's.
	Dir = "/.fargate"
	// Binary is the copy that each of the pod's containers runs, with "start" and its name.
	Binary = Dir + "/launcher"
	// VolumesDir holds one mount for each volume, by its name in the task: in the agent
	// for all that it prepares, in a pod's container for those it reaches by a Symlink,
	// and in the set-up container for those that it opens to every user.
	VolumesDir = "/.fargate-volumes"
)

// The agent's environment.
const (
	// EnvNodeKey is the node's Ed25519 public key in base64. It is in the task definition.
	EnvNodeKey = "FARGATE_NODE_KEY"
	// EnvLaunchValue differs for each launch. It is in the task's overrides.
	EnvLaunchValue = "FARGATE_LAUNCH_VALUE"
	EnvPort        = "FARGATE_AGENT_PORT"
	// EnvProofsGiven is set, in the overrides too, when each of the pod's containers has an EnvProof.
	// The agent then demands it.
	EnvProofsGiven = "FARGATE_PROOFS_GIVEN"
)

// EnvProof is in the overrides of each of the pod's containers, and holds its ContainerProof.
const EnvProof = "FARGATE_CONTAINER_PROOF"
