// Package demo is a narrated tour of the node that checks what it shows.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
)

const (
	// Short, so that a repair is worth waiting for. The node's default is a minute.
	reconcileInterval = 5 * time.Second
	sceneTimeout      = 90 * time.Second
)

// A scene may rely on what earlier ones left running.
var scenes = []struct {
	title string
	play  func(context.Context, *stage) error
}{
	{"A Deployment runs on Fargate", deployment},
	{"One tier calls another through a Service", twoTiers},
	{"Editing a pod does not disturb it", labelEdit},
	{"Jobs end with their true exit codes", jobs},
	{"A pod knows its own address", ownAddress},
	{"A stuck pod says why, and recovers by itself", stuckPod},
	{"A pod that another provider failed is revived", providerFailedPod},
	{"The reconcile repairs a lost event", droppedEvent},
	{"Deleting pods stops their tasks", deletion},
	{"A pod starts at once in a spare task", spares},
}

// Run plays every scene on a new stack, and returns the first wrong outcome.
func Run(ctx context.Context, out io.Writer, options sandbox.Options) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	fmt.Fprintln(out, "Starting a real Kubernetes control plane, a local stand-in for ECS, EventBridge and SQS,")
	tasks := "simulated"
	if options.Containers {
		tasks = "real processes in Linux namespaces"
	}
	fmt.Fprintf(out, "and the real fargate-kubelet. Tasks are %s, and start far sooner than on AWS.\n", tasks)
	stack, err := sandbox.Start(ctx, options)
	if err != nil {
		return err
	}
	defer func() {
		cancel() // the watch ends first, or it would log the API server's end
		stack.Stop()
	}()

	s := &stage{Stack: stack, out: out}
	flags := []string{"--reconcile-interval=" + reconcileInterval.String()}
	if options.Containers {
		flags = append(flags, "--max-spare-vcpus=1")
	}
	if s.node, err = stack.StartNode(sandbox.NodeOptions{Flags: flags}); err != nil {
		return err
	}
	if err := s.node.WaitReady(ctx); err != nil {
		return err
	}
	if s.watch, err = podwatch.Start(ctx, stack.Plane.Client(), metav1.NamespaceDefault); err != nil {
		return err
	}
	if err := s.kubectl(ctx, "get", "nodes"); err != nil {
		return err
	}

	for i, scene := range scenes {
		s.afterCommand = false
		fmt.Fprintf(out, "\n== %d. %s\n", i+1, scene.title)
		ctx, cancel := context.WithTimeout(ctx, sceneTimeout)
		err := scene.play(ctx, s)
		cancel()
		if err := errors.Join(err, s.node.Process().ExitError(), stack.Plane.Err()); err != nil {
			return fmt.Errorf("%s: %w", scene.title, err)
		}
	}
	if err := s.node.Stop(); err != nil {
		return fmt.Errorf("stop the node: %w", err)
	}
	fmt.Fprintln(out, "\nEvery outcome was right. To explore by yourself, run: make sandbox")
	return nil
}
