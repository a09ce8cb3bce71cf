package channel

// Binary with CallCommand, a host and a port looks the host up and makes a TLS handshake with it.
// The doctor's canary runs it, since its image need have no network tools.
const CallCommand = "call"

// The exit codes of CallCommand.
const (
	// ExitUsage is also what a launcher older than RevisionServices gives.
	ExitUsage     = 2
	ExitNoAddress = 3
	ExitNoAnswer  = 4
)
