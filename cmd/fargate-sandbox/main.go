// Command fargate-sandbox runs fargate-kubelet against a real Kubernetes
// control plane and a local stand-in for AWS, with no AWS account.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	root := &cobra.Command{
		Use:               "fargate-sandbox",
		Short:             "Try fargate-kubelet on this machine, with no AWS account",
		SilenceUsage:      true,
		SilenceErrors:     true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	var flags common
	root.PersistentFlags().BoolVar(&flags.scripted, "scripted", false, "act tasks out instead of running containers, and run pods without the launcher")
	root.PersistentFlags().StringVar(&flags.binary, "binary", "", "the fargate-kubelet to run (default: the one beside this program, else on PATH)")
	root.AddCommand(upCommand(&flags), loadCommand(), demoCommand(&flags))

	// SIGPIPE is caught so that a closed output, as under head, still cleans up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "fargate-sandbox:", err)
		os.Exit(1)
	}
}
