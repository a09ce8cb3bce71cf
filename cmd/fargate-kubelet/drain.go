package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fargate-kubelet/fargate-kubelet/cmd/fargate-kubelet/internal/drain"
)

func drainCommand() *cobra.Command {
	var (
		d          drain.Drainer
		kubeconfig string
		timeout    time.Duration
	)
	cmd := &cobra.Command{
		Use:   "drain --node-name NAME",
		Short: "Delete a Node's pods, and wait until their tasks have stopped",
		Long: "Cordon a Node, delete its pods, and wait until their tasks and its spares have stopped.\n\n" +
			"The node must be running. Pods get their grace periods; disruption budgets are not consulted.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// An empty name would select every pod that is not yet scheduled.
			if d.NodeName = strings.TrimSpace(d.NodeName); d.NodeName == "" {
				return errors.New("give --node-name: the Node whose pods are to be deleted")
			}
			if timeout < time.Second {
				return fmt.Errorf("--timeout is %s: give at least 1s", timeout)
			}
			_, kube, err := newKubeClient(kubeconfig)
			if err != nil {
				return err
			}
			d.Kube, d.Out = kube, cmd.OutOrStdout()
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			return d.Run(ctx)
		},
	}
	f := cmd.Flags()
	f.StringVar(&d.NodeName, "node-name", "", "name of the Node (required)")
	f.StringVar(&kubeconfig, "kubeconfig", "", "kubeconfig file (default: KUBECONFIG, the pod's service account, ~/.kube/config)")
	f.DurationVar(&timeout, "timeout", 270*time.Second, "how long to wait for the pods")
	f.StringVar(&d.ClusterRole, "remove-with-cluster-role", "", "`name` of a ClusterRole whose deletion is to remove the drained Node too")
	return cmd
}
