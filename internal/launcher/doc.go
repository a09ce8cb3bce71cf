// Package launcher is what runs inside a wrapped task, in three roles: "setup" copies the
// binary into a task volume, "agent" talks to the node and decides when each container
// starts and stops, and "start NAME" (the shim) runs one container's process with its probes
// and hooks.
//
// Outside this module it imports only the standard library and golang.org/x/sys,
// and it needs nothing from a container's image.
package launcher
