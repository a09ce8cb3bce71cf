package shim

import (
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// The real-time signals, as container runtimes number them.
const (
	firstRealTime = 34
	lastRealTime  = 64
)

// catchSignals returns the signals that are for the container. The shim's own are caught and
// dropped. None is set to be ignored, since children would inherit that.
func catchSignals() <-chan os.Signal {
	forwarded, own := make(chan os.Signal, 32), make(chan os.Signal, 1)
	for s := syscall.Signal(1); s <= lastRealTime; s++ {
		switch s {
		case syscall.SIGCHLD, syscall.SIGURG, syscall.SIGPROF, firstRealTime - 2, firstRealTime - 1:
		case syscall.SIGPIPE, syscall.SIGTTIN, syscall.SIGTTOU:
			signal.Notify(own, s)
		default:
			signal.Notify(forwarded, s)
		}
	}
	return forwarded
}

// parseSignal reads SIGQUIT, quit, 3 or SIGRTMIN+3. Empty text gives 0.
func parseSignal(text string) (syscall.Signal, error) {
	name := strings.TrimPrefix(strings.ToUpper(strings.TrimSpace(text)), "SIG")
	if s := unix.SignalNum("SIG" + name); s != 0 || text == "" {
		return s, nil
	}
	base := 0
	if offset, found := strings.CutPrefix(name, "RTMIN"); found {
		base, name = firstRealTime, offset
	} else if offset, found := strings.CutPrefix(name, "RTMAX"); found {
		base, name = lastRealTime, offset
	}
	n, err := strconv.Atoi(name)
	if err != nil && name != "" || base+n < 1 || base+n > lastRealTime {
		return 0, fmt.Errorf("the stop signal %q is not known: use a name such as SIGTERM", text)
	}
	return syscall.Signal(base + n), nil
}
