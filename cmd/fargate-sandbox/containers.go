package main

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
)

// common holds the flags of the commands that start a sandbox.
type common struct {
	binary   string
	scripted bool
}

// options chooses real containers where it can. The program then starts again inside namespaces,
// so a command calls this before it prints or makes anything.
func (c *common) options(cmd *cobra.Command) (sandbox.Options, error) {
	options := sandbox.Options{Binary: c.binary, StandIns: true}
	if c.scripted {
		return options, nil
	}
	var unavailable, err error
	if runtime.GOOS == "linux" {
		options.Launcher, unavailable = sandbox.FindLauncher("")
	}
	if unavailable == nil {
		if unavailable, err = sandbox.Isolate(cmd.Context()); err != nil {
			return options, err
		}
	}
	if options.Containers = unavailable == nil; !options.Containers {
		fmt.Fprintf(cmd.ErrOrStderr(), "Containers cannot run here, so tasks are scripted and pods run without the launcher (%v).\n", unavailable)
	}
	return options, nil
}
