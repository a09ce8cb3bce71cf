// Command pause does what Kubernetes' pause.c does, which would need a C compiler.
package main

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGINT, syscall.SIGTERM)
	fmt.Fprintln(os.Stderr, "Shutting down, got signal:", <-stop)
}
