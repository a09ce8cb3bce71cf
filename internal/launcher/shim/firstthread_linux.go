package shim

import (
	"runtime"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

// Processes are started from the first thread, which is the one that /proc/1 shows. Before ABI 8, Landlock
// gives each thread a domain of its own, and a process can open nothing in /proc of another domain.
var firstThread = make(chan func())

// This keeps the main goroutine on the first thread.
func init() { runtime.LockOSThread() }

// Main runs the named container, and returns its exit code. It must be called on the main goroutine.
func Main(root local.Root, name string) int {
	code := make(chan int)
	go func() { code <- Run(root, name) }()
	for {
		select {
		case do := <-firstThread:
			do()
		case code := <-code:
			return code
		}
	}
}

func onFirstThread(do func()) {
	done := make(chan struct{})
	firstThread <- func() {
		defer close(done)
		do()
	}
	<-done
}
