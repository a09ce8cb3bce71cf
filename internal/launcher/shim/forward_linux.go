package shim

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// restWait bounds the wait for a busy program to come to rest in a system call.
const restWait = 200 * time.Millisecond

// forward passes on signals that were sent to the shim. The kernel spares a PID 1 those that it
// has made no provision for, so the shim does the same for the program whose place it has taken.
func (p *process) forward(signals []syscall.Signal) {
	for _, signal := range signals {
		// SIGCONT wakes even a PID 1.
		if os.Getpid() != 1 || signal == syscall.SIGCONT || mayExpect(p.main.pid, signal) {
			p.children.signal(p.main, signal)
		}
	}
}

// mayExpect reports whether a process catches, blocks or awaits a signal. In doubt it says yes.
//
// An init such as tini waits in sigtimedwait, during which /proc shows its signals as neither caught nor
// blocked. So the masks prove the contrary only if they were read while the process was in another call.
func mayExpect(pid int, signal syscall.Signal) bool {
	expects := true
	pollUntil(restWait, func() bool {
		call := string(readProc(pid, "syscall"))
		number, _, _ := strings.Cut(call, " ")
		if call == "" || number == strconv.Itoa(unix.SYS_RT_SIGTIMEDWAIT) || catchesOrBlocks(pid, signal) {
			return true
		}
		expects = strings.HasPrefix(call, "running") || call != string(readProc(pid, "syscall"))
		return !expects
	})
	return expects
}

func catchesOrBlocks(pid int, signal syscall.Signal) bool {
	for line := range strings.Lines(string(readProc(pid, "status"))) {
		if name, text, _ := strings.Cut(line, ":"); name == "SigCgt" || name == "SigBlk" {
			if mask, _ := strconv.ParseUint(strings.TrimSpace(text), 16, 64); mask>>(signal-1)&1 != 0 {
				return true
			}
		}
	}
	return false
}
