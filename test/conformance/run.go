package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
)

// startGap keeps the short specs from filling two cores, which would fail those that time their pods.
const startGap = 2 * time.Second

// runInSandbox returns the results that it has, and why the run broke off, if it did.
func runInSandbox(ctx context.Context, p plan, expected map[string]string) (map[string]result, error) {
	stack, err := sandbox.Start(ctx, sandbox.Options{
		Dir: *dir, Containers: true,
		Binary: filepath.Join(*bin, "fargate-kubelet"), Launcher: filepath.Join(*bin, "fargate-launcher"),
	})
	if err != nil {
		return nil, err
	}
	defer stack.Stop()
	for name, layout := range p.Images {
		if err := stack.Registry.Load(name, layout); err != nil {
			return nil, err
		}
	}
	node, err := startUntaintedNode(ctx, stack)
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithTimeoutCause(ctx, *timeout, fmt.Errorf("-timeout of %s has passed", *timeout))
	defer cancel()
	ctx, breakOff := context.WithCancelCause(ctx)
	defer breakOff(nil)
	// Without this, a listed spec would fail as expected on a dead node.
	died := func() error { return errors.Join(stack.Plane.Err(), node.Process().ExitError()) }
	go func() {
		for pause.For(ctx, time.Second) == nil {
			if err := died(); err != nil {
				breakOff(err)
			}
		}
	}()
	results, err := runSpecs(ctx, p.Binary, slowestFirst(p.Chosen, expected), expected,
		[]string{"--kubeconfig=" + stack.Plane.Kubeconfig(), "--kubectl-path=" + stack.Plane.KubectlPath()})
	return results, cmp.Or(died(), context.Cause(ctx), err)
}

// startUntaintedNode has the node adopt a Node, which it then does not taint.
// The specs' pods tolerate nothing, and the specs look for a Node with no taint.
func startUntaintedNode(ctx context.Context, stack *sandbox.Stack) (*sandbox.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	bare := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: sandbox.DefaultNodeName}}
	if _, err := stack.Plane.Client().CoreV1().Nodes().Create(ctx, bare, metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	// A lone replica that lost its lease on a busy machine would fail whichever specs were running.
	node, err := stack.StartNode(sandbox.NodeOptions{Flags: []string{"--leader-elect=false"}})
	if err != nil {
		return nil, err
	}
	return node, node.WaitReady(ctx)
}

// slowestFirst goes by what is known beforehand. Most expected failures wait out a timeout of
// 5 minutes, and a probe that must not fail is watched for 4.
func slowestFirst(specs []spec, expected map[string]string) []spec {
	rank := func(s spec) int {
		return slices.Index([]bool{
			strings.Contains(s.Name, "back-off"), strings.Contains(s.Name, "[Slow]"),
			expected[s.Name] != "", strings.Contains(s.Name, "Probing"), true,
		}, true)
	}
	return slices.SortedStableFunc(slices.Values(specs), func(a, b spec) int { return cmp.Compare(rank(a), rank(b)) })
}

// runSpecs prints a line as each spec ends. The error is that of the first spec to give no result.
func runSpecs(ctx context.Context, binary string, specs []spec, expected map[string]string, flags []string) (map[string]result, error) {
	logs := filepath.Join(*dir, "spec-logs")
	if err := errors.Join(os.RemoveAll(logs), os.Mkdir(logs, 0o700)); err != nil {
		return nil, err
	}
	fmt.Printf("Running %d specs, %d at a time. Each line has its log's name in %s.\n", len(specs), *processes, logs)
	var (
		mu      sync.Mutex
		results = map[string]result{}
		pool    errgroup.Group
	)
	pool.SetLimit(*processes)
	for i, s := range specs {
		if pause.For(ctx, startGap) != nil {
			break
		}
		pool.Go(func() error {
			log, start := fmt.Sprintf("%03d.log", i+1), time.Now()
			r, err := runSpec(ctx, binary, s.Name, filepath.Join(logs, log), flags)
			if err != nil {
				return fmt.Errorf("%s: %w", s.Name, err)
			}
			label := string(r.outcome)
			if r.outcome == failed && expected[s.Name] != "" {
				label = "listed"
			}
			mu.Lock()
			defer mu.Unlock()
			results[s.Name] = r
			fmt.Printf("%3d/%d  %-7s %4.0f s  %s  %s\n", len(results), len(specs), label, time.Since(start).Seconds(), log, s.Name)
			return nil
		})
	}
	return results, pool.Wait()
}
