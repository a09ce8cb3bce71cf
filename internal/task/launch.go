package task

import (
	"slices"
	"strings"
	"time"
)

// MaxStopTimeout is the longest that ECS waits between its stop signal and SIGKILL.
const MaxStopTimeout = 120 * time.Second

// Outcome says what a launch proves about its attempt.
type Outcome int

const (
	// Unknown means that a task may exist: only the same token may be tried again.
	Unknown Outcome = iota
	// Launched means that the attempt has a task, from this call or an earlier one.
	Launched
	// Refused means that ECS launched nothing, and will give the same answer to this token again.
	Refused
	// Rejected means that this call launched nothing. An earlier one may have.
	Rejected
)

// LaunchResult is the answer to one RunTask call.
type LaunchResult struct {
	Outcome Outcome
	// ARN is set when Launched.
	ARN string
	// Snapshot is nil when ECS named the task without describing it.
	Snapshot *Snapshot
	// Problem is set unless Launched.
	Problem Problem
	// Subnet and Spot say where the launch was tried.
	Subnet string
	Spot   bool
}

// Problem is why a pod waits, in the form that its status shows.
type Problem struct {
	// Reason is one of the Reason constants.
	Reason string
	// Message has AWS's own words or the field at fault, and never a Secret's value.
	Message string
	// AccountWide marks a refusal that any other launch would meet too.
	AccountWide bool
}

// Waiting reasons. The kubelet's own are used where it has one.
const (
	ReasonUnsupported         = "UnsupportedPodSpec"
	ReasonInvalidImageName    = "InvalidImageName"
	ReasonErrImagePull        = "ErrImagePull"
	ReasonConfigError         = "CreateContainerConfigError"
	ReasonThrottled           = "LaunchThrottled"
	ReasonNoCapacity          = "FargateCapacityUnavailable"
	ReasonQuota               = "FargateQuotaExceeded"
	ReasonNoAddress           = "SubnetExhausted"
	ReasonDenied              = "LaunchDenied"
	ReasonUnavailable         = "AWSUnavailable"
	ReasonLaunchFailed        = "LaunchFailed"
	ReasonStartTimeout        = "TaskStartTimeout"
	ReasonLauncherUnreachable = "LauncherUnreachable"
	// ReasonMountError shows as the kubelet shows it: ContainerCreating, with a FailedMount Event.
	ReasonMountError = "FailedMount"
)

// IsReason reports whether text is one of the Reason constants.
func IsReason(text string) bool {
	return slices.Contains([]string{
		ReasonUnsupported, ReasonInvalidImageName, ReasonErrImagePull, ReasonConfigError, ReasonThrottled,
		ReasonNoCapacity, ReasonQuota, ReasonNoAddress, ReasonDenied, ReasonUnavailable,
		ReasonLaunchFailed, ReasonStartTimeout, ReasonLauncherUnreachable, ReasonMountError,
	}, text)
}

const maxMessage = 2048

// Clip bounds a message from outside the node, so that it fits in a status or an Event.
func Clip(message string) string {
	if len(message) > maxMessage {
		message = message[:maxMessage-len("...")] + "..."
	}
	return strings.ToValidUTF8(message, "")
}
