//go:build chaos

// Package chaos runs two replicas of the real binary through a storm of faults,
// and judges all that the pods ever said against what their tasks and programs really did.
package chaos

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
)

var (
	seedFlag    = flag.Uint64("seed", 0, "seed of the workload and the faults; 0 picks one. It fixes the plan, not the processes' timing")
	stormLength = flag.Duration("storm", 90*time.Second, "how long faults go on")
)

const (
	namespace      = metav1.NamespaceDefault
	reconcileEvery = 10 * time.Second
	// The longest back-off is five minutes.
	calmLimit = 6 * time.Minute
)

// world is one run. Only the test's own goroutine uses it.
type world struct {
	*sandbox.Stack
	t      *testing.T
	client kubernetes.Interface
	watch  *podwatch.Recorder

	// boot is when the machine started, from which programs count their start.
	boot time.Time

	apiDown bool
	// delay is how far the plan has been put back.
	delay time.Duration
	// holder is the leader's identity, as last read.
	holder string
	// absent counts the faults that keep each replica down.
	absent map[*sandbox.Node]int
	// uncreated holds the workloads that are due, and that the API server has not yet taken.
	uncreated []workload
	forced    map[types.UID]bool
	tally     map[string]int
}

func TestMain(m *testing.M) {
	if err := isolate(); err != nil {
		fmt.Fprintln(os.Stderr, "chaos needs real containers, and so Linux namespaces:", err)
		os.Exit(1)
	}
	m.Run()
}

func isolate() error {
	// Modules are fetched first, as there is no internet inside the namespaces. The build reports what is missing.
	_ = exec.Command("go", "list", "-buildvcs=false", "-deps", "../../cmd/...").Run()
	return errors.Join(sandbox.Isolate(context.Background()))
}

func TestChaos(t *testing.T) {
	seed := *seedFlag
	if seed == 0 {
		seed = 1 + rand.Uint64N(1<<32)
	}
	t.Logf("seed %d: repeat with -seed=%[1]d", seed)
	w := startWorld(t, seed)

	began := time.Now()
	for _, step := range w.plan(rand.New(rand.NewPCG(seed, 0)), *stormLength) {
		time.Sleep(time.Until(began.Add(w.delay + step.at)))
		step.do()
		w.createDue()
	}
	w.AWS.ClearFaults()
	calmed := time.Now()
	judgement, settledAt := w.awaitRest()

	for _, name := range slices.Sorted(maps.Keys(w.tally)) {
		t.Logf("%4d x %s", w.tally[name], name)
	}
	t.Logf("seed %d: %d pods, %d versions of them; %s of faults, at rest %s later", seed, judgement.pods, judgement.versions,
		calmed.Sub(began).Round(time.Second), settledAt.Sub(calmed).Round(time.Second))
	tasks := w.taskRecords(w.watch.History())
	for kind, wrapped := range map[string]bool{"wrapped": true, "plain": false} {
		own := tasks.where(func(t taskRecord) bool { return t.wrapped() == wrapped })
		logged := len(own.where(func(t taskRecord) bool { return len(t.starts) > 0 }))
		t.Logf("%d %s tasks: %d programs logged their start, and %d were stopped before they could", len(own), kind, logged, len(own.mayHaveRun())-logged)
		if logged == 0 {
			t.Errorf("no %s program ran", kind)
		}
	}
	spares := tasks.where(taskRecord.spare)
	claimed := len(spares.where(func(t taskRecord) bool { return len(t.starts) > 0 }))
	if t.Logf("%d of the wrapped tasks began as spares, and %d of those ran a pod", len(spares), claimed); claimed == 0 {
		t.Error("no pod ran in a spare")
	}
	restarts := 0
	for _, t := range tasks {
		restarts += max(len(t.starts)-1, 0)
	}
	if t.Logf("%d restarts in place", restarts); restarts == 0 {
		t.Error("no program restarted in place")
	}
	report(t, "wrong statuses", judgement.wrong)
	report(t, "double runs", judgement.doubled)
	report(t, "leaked tasks", judgement.leaked)
	report(t, "shared tasks", judgement.shared)
	w.checkProcesses()
	if t.Failed() {
		w.keepEvidence(tasks)
	}
}

func startWorld(t *testing.T, seed uint64) *world {
	dir, err := os.MkdirTemp("", "fargate-chaos-")
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the logs are kept in %s", dir)
		} else {
			_ = os.RemoveAll(dir)
		}
	})
	build := exec.Command("go", "build", "-buildvcs=false", "-trimpath", "-o", dir+"/", "../../cmd/fargate-kubelet", "../../cmd/fargate-launcher")
	build.Env = append(build.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build: %v\n%s", err, out)
	}
	w := &world{t: t, absent: map[*sandbox.Node]int{}, forced: map[types.UID]bool{}, tally: map[string]int{}}
	w.boot, err = bootTime()
	must(t, err)
	binary, launcher := filepath.Join(dir, "fargate-kubelet"), filepath.Join(dir, "fargate-launcher")
	w.Stack, err = sandbox.Start(t.Context(), sandbox.Options{Dir: dir, Binary: binary, Containers: true, Launcher: launcher, AWS: localaws.Config{
		Seed: seed,
		// The timings are slow enough for a fault to land inside each step.
		Latency:  20 * time.Millisecond,
		Timings:  localaws.Timings{Provision: 700 * time.Millisecond, Pull: 700 * time.Millisecond, Deprovision: 500 * time.Millisecond},
		Readings: localaws.Readings{RefusalFreesToken: seed&1 != 0, EventBeforeReply: seed&2 != 0},
	}})
	must(t, err)
	t.Cleanup(w.Stop)
	w.client = w.Plane.Client()
	w.watch, err = podwatch.Start(t.Context(), w.client, namespace)
	must(t, err)
	for range 2 {
		node, err := w.StartNode(sandbox.NodeOptions{Flags: []string{
			"--log-level=debug", "--reconcile-interval=" + reconcileEvery.String(), "--ecs-consistency-window=20s",
			"--max-spare-vcpus=4", "--spare-max-age=1m",
		}})
		must(t, err)
		must(t, node.WaitReady(t.Context()))
	}
	return w
}

// awaitRest returns the first judgement that stays at rest for two reconciles, or else the last one.
func (w *world) awaitRest() (v *judgement, settledAt time.Time) {
	for limit := time.Now().Add(calmLimit); ; time.Sleep(time.Second) {
		w.createDue()
		// Tasks are read last, so that they are never older than the statuses that describe them.
		history := w.watch.History()
		v = judge(history, w.taskRecords(history), w.forced)
		if v.transient || settledAt.IsZero() {
			settledAt = time.Now()
		}
		if time.Since(settledAt) > 2*reconcileEvery || time.Now().After(limit) {
			return v, settledAt
		}
	}
}

func report(t *testing.T, what string, found findings) {
	if len(found) == 0 {
		t.Logf("%s: 0", what)
		return
	}
	var lines []string
	for _, subject := range slices.Sorted(maps.Keys(found)) {
		lines = append(lines, fmt.Sprintf("%s: %s", subject, found[subject]))
	}
	t.Errorf("%s: %d\n%s", what, len(found), strings.Join(lines[:min(len(lines), 30)], "\n"))
}

// keepEvidence writes what the judge saw beside the nodes' logs.
func (w *world) keepEvidence(tasks taskRecords) {
	var lines bytes.Buffer
	encoder := json.NewEncoder(&lines)
	for _, v := range w.watch.History() {
		must(w.t, encoder.Encode(v))
	}
	for _, t := range tasks {
		must(w.t, encoder.Encode(map[string]any{"arn": t.ARN, "group": t.Group, "history": t.History, "log": w.Logs(t.TaskInfo, "main")}))
	}
	must(w.t, os.WriteFile(filepath.Join(filepath.Dir(w.Nodes()[0].LogPath()), "pods-and-tasks.jsonl"), lines.Bytes(), 0o600))
}

var crash = regexp.MustCompile(`(?m)^panic: |^fatal error: |Observed a panic|^Error: |^fargate-kubelet: `)

func (w *world) checkProcesses() {
	must(w.t, w.Plane.Err())
	for _, node := range w.Nodes() {
		log, err := node.Log()
		must(w.t, err)
		if at := crash.FindStringIndex(log); at != nil {
			w.t.Errorf("a replica ended by itself:\n%s", log[at[0]:min(len(log), at[0]+4<<10)])
		}
		if _, err := node.Get(w.t.Context(), "/readyz"); err != nil {
			w.t.Errorf("a replica is not ready after the storm: %v", err)
		}
	}
}

// briefly bounds a call that would otherwise hold up the storm.
func (w *world) briefly() (context.Context, context.CancelFunc) {
	return context.WithTimeout(w.t.Context(), 5*time.Second)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
