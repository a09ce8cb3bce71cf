package proxy

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// admitTCP starts or stops listening on a socket that stays bound. SO_REUSEADDR lets it listen
// beside its earlier connections, but would let another socket take the port while it does not.
func admitTCP(fd int, admit bool) error {
	reuse := func(on int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, on) }
	if !admit {
		if err := reuse(0); err != nil {
			return err
		}
		return unix.Shutdown(fd, unix.SHUT_RD)
	}
	if err := reuse(1); err != nil {
		return err
	}
	// The kernel lowers the backlog to its own limit.
	err := unix.Listen(fd, 1<<16-1)
	if err != nil {
		_ = reuse(0)
	}
	return err
}

// admitUDP refuses by connecting the socket to itself. The kernel then tells any other sender that the port is unreachable.
func admitUDP(fd int, admit bool) error {
	if !admit {
		self, err := unix.Getsockname(fd)
		if err != nil {
			return err
		}
		return unix.Connect(fd, self)
	}
	nobody := unix.RawSockaddr{Family: unix.AF_UNSPEC}
	if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nobody)), unsafe.Sizeof(nobody)); errno != 0 {
		return errno
	}
	return nil
}
