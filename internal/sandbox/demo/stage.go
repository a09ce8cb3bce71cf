package demo

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/examples"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
)

// stage is what the scenes share.
type stage struct {
	*sandbox.Stack
	node  *sandbox.Node
	watch *podwatch.Recorder
	out   io.Writer
	// afterCommand says that the next narration needs a blank line before it.
	afterCommand bool
}

func (s *stage) say(format string, args ...any) {
	if s.afterCommand {
		fmt.Fprintln(s.out)
		s.afterCommand = false
	}
	fmt.Fprintf(s.out, format+"\n", args...)
}

// kubectl shows a command and its output.
func (s *stage) kubectl(ctx context.Context, args ...string) error {
	_, err := s.show(ctx, strings.Join(args, " "), nil, args...)
	return err
}

// apply feeds kubectl an embedded example, so that the demo works in any folder.
func (s *stage) apply(ctx context.Context, file string) error {
	manifest, err := examples.Files.ReadFile(file)
	if err != nil {
		return err
	}
	_, err = s.show(ctx, "apply -f examples/"+file, manifest, "apply", "-f", "-")
	return err
}

func (s *stage) show(ctx context.Context, shown string, stdin []byte, args ...string) (string, error) {
	fmt.Fprintf(s.out, "\n  $ kubectl %s\n", shown)
	cmd := s.Plane.Kubectl(ctx, args...)
	cmd.Stdin = bytes.NewReader(stdin)
	output, err := cmd.CombinedOutput()
	for line := range strings.Lines(string(output)) {
		fmt.Fprint(s.out, "  ", line)
	}
	s.afterCommand = true
	if err != nil {
		return "", fmt.Errorf("kubectl %s: %w", shown, err)
	}
	return string(output), nil
}

// waitPods waits until n pods of an app meet a condition. For each it returns
// the first version that did.
func (s *stage) waitPods(ctx context.Context, app string, n int, what string, met func(*corev1.Pod) bool) (podwatch.History, error) {
	match := func(v podwatch.Version) bool { return v.Labels["app"] == app && met(v.Pod) }
	history, err := s.watch.Wait(ctx, func(h podwatch.History) bool { return len(h.Current().Where(match)) == n })
	if err != nil {
		return nil, fmt.Errorf("wait for %d of the %s pods to be %s: %w", n, app, what, err)
	}
	var firsts podwatch.History
	for _, pod := range history.Current().Where(match) {
		firsts = append(firsts, history.Where(func(v podwatch.Version) bool { return v.UID == pod.UID && match(v) })[0])
	}
	return firsts, nil
}

// onlyTask returns a pod's task, and fails if there was ever another.
func (s *stage) onlyTask(pod podwatch.Version) (localaws.TaskInfo, error) {
	tasks := s.TasksOf(pod.UID)
	if len(tasks) != 1 {
		return localaws.TaskInfo{}, fmt.Errorf("pod %s has had %d tasks, not one", pod.Name, len(tasks))
	}
	return tasks[0], nil
}

// metric reads one of the node's metrics.
func (s *stage) metric(ctx context.Context, name string, labels ...string) (float64, error) {
	metrics, err := s.node.Metrics(ctx)
	if err != nil {
		return 0, err
	}
	value, found := metrics.Sum(name, labels...)
	if !found {
		return 0, fmt.Errorf("the node has no metric %s", name)
	}
	return value, nil
}

// waitMetric waits until a metric exceeds floor, and returns it.
func (s *stage) waitMetric(ctx context.Context, name string, floor float64, labels ...string) (float64, error) {
	for {
		if value, err := s.metric(ctx, name, labels...); err != nil || value > floor {
			return value, err
		}
		if err := pause.For(ctx, 50*time.Millisecond); err != nil {
			return 0, fmt.Errorf("wait for %s to exceed %v: %w", name, floor, err)
		}
	}
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }
