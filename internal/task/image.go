package task

// Image is what the launcher needs from an image's configuration. It is read only
// for a container that gives no command.
type Image struct {
	Entrypoint, Cmd []string
	// User is in Docker's form, and empty for root.
	User       string
	StopSignal string
	// TCPPorts and UDPPorts are those that it exposes.
	TCPPorts, UDPPorts []uint16
}
