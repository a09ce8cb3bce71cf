// Package shim is the first process of each of a pod's containers. It waits for the agent's order,
// prepares the container, and runs the real process with its probes and hooks. Its exit
// code is that process's, and it adds nothing to the container's log unless it cannot start.
package shim
