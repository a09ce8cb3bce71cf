package logs

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// realTask is an agent and a shim, whose program prints what it is given.
type realTask struct {
	key       *channel.NodeKey
	address   string
	input     io.WriteCloser
	processes []*os.Process
}

const launchToken = "launch"

func startRealTask(b *testing.B, launcher string) *realTask {
	// The folder's name is short, to fit a socket's address.
	root, err := os.MkdirTemp("", "task")
	check(b, err)
	b.Cleanup(func() { _ = os.RemoveAll(root) })
	check(b, os.Mkdir(filepath.Join(root, channel.Dir), 0o755))
	// As in a task, the shim runs a copy, and so shares no memory with the agent.
	setup := exec.Command(launcher, "setup")
	setup.Env = []string{local.EnvRoot + "=" + root}
	check(b, setup.Run())
	k := &realTask{}
	k.key, err = channel.NewNodeKey(make([]byte, 32))
	check(b, err)
	value := k.key.LaunchValue(launchToken)
	agent, shim := exec.CommandContext(b.Context(), launcher, "agent"), exec.CommandContext(b.Context(), filepath.Join(root, channel.Binary), "start", "main")
	agent.Env = []string{channel.EnvPort + "=0", channel.EnvNodeKey + "=" + k.key.Public(), channel.EnvLaunchValue + "=" + value, channel.EnvProofsGiven + "=true"}
	shim.Env = []string{channel.EnvProof + "=" + channel.ContainerProof(value, "main"), "PATH=/usr/bin:/bin"}
	agentLog, err := agent.StderrPipe()
	check(b, err)
	k.input, err = shim.StdinPipe()
	check(b, err)
	logDriver, err := shim.StdoutPipe()
	check(b, err)
	for _, cmd := range []*exec.Cmd{agent, shim} {
		cmd.Env = append(cmd.Env, local.EnvRoot+"="+root)
		check(b, cmd.Start())
		b.Cleanup(func() { _ = cmd.Wait() })
		k.processes = append(k.processes, cmd.Process)
	}
	line, err := bufio.NewReader(agentLog).ReadString('\n')
	check(b, err)
	_, k.address, _ = strings.Cut(strings.TrimSpace(line), "listening on ")
	pod := &channel.Pod{RunsToCompletion: true, Address: "127.0.0.1", Containers: []channel.Container{{Name: "main", Role: channel.RoleApp, Argv: []string{"cat"}}}}
	control, err := k.dial(b.Context(), channel.KindControl, channel.ToAgent{Pod: pod})
	check(b, err)
	b.Cleanup(func() { _ = control.Close() })
	// The echo of this line shows that the program runs.
	fmt.Fprintln(k.input, "started")
	_, err = logDriver.Read(make([]byte, 1))
	check(b, err)
	go func() { _, _ = io.Copy(io.Discard, logDriver) }()
	return k
}

func (k *realTask) dial(ctx context.Context, kind string, request any) (net.Conn, error) {
	conn, _, err := k.key.Dial(ctx, k.address, launchToken)
	if err != nil {
		return nil, err
	}
	return conn, errors.Join(channel.Write(conn, channel.Open{Kind: kind}), channel.Write(conn, request))
}

// mebibytes is the proportional set size of the agent and the shim.
func (k *realTask) mebibytes(b *testing.B) (total float64) {
	for _, process := range k.processes {
		rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", process.Pid))
		check(b, err)
		_, rest, _ := strings.Cut(string(rollup), "\nPss:")
		var kibibytes float64
		_, err = fmt.Sscan(rest, &kibibytes)
		check(b, err)
		total += kibibytes / 1024
	}
	return total
}

// BenchmarkFollowers times each line from just before the program gets it until each of 200
// followers has read it from the handler, over TLS. Every pod prints 50 lines a second.
func BenchmarkFollowers(b *testing.B) {
	launcher := filepath.Join(b.TempDir(), "launcher")
	build := exec.Command("go", "build", "-buildvcs=false", "-trimpath", "-ldflags=-s -w", "-o", launcher, "../../../../cmd/fargate-launcher")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0"), os.Stderr
	check(b, build.Run())
	for _, pods := range []int{1, 20} {
		b.Run(fmt.Sprint("pods=", pods), func(b *testing.B) { benchmarkFollowers(b, launcher, pods) })
	}
}

func benchmarkFollowers(b *testing.B, launcher string, pods int) {
	const followers, linePeriod = 200, 20 * time.Millisecond
	tasks := map[types.UID]*realTask{}
	for n := range pods {
		tasks[types.UID(strconv.Itoa(n))] = startRealTask(b, launcher)
	}
	server := httptest.NewTLSServer(start(b, func(h *Handler) {
		status := corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{Name: "main", ContainerID: "ecs://t1/main", State: running(time.Now())}}}
		h.cfg.Group = ""
		h.cfg.Pod = func(_, name string) *corev1.Pod {
			return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(name)}, Status: status}
		}
		h.feeds.dial = func(ctx context.Context, uid types.UID, id task.ContainerID) (net.Conn, error) {
			return tasks[uid].dial(ctx, channel.KindLog, channel.LogRequest{Container: id.Container})
		}
	}).router)
	b.Cleanup(server.Close)

	began := time.Now()
	delays := make([][]time.Duration, followers)
	var reading sync.WaitGroup
	for n := range followers {
		response, err := server.Client().Get(fmt.Sprintf("%s/containerLogs/ns/%d/main?follow=true", server.URL, n%pods)) //nolint:bodyclose // Its reader closes it.
		check(b, err)
		reading.Go(func() {
			defer response.Body.Close()
			for lines := bufio.NewScanner(response.Body); lines.Scan(); {
				if written, err := strconv.ParseInt(strings.TrimSpace(lines.Text()), 10, 64); err == nil {
					delays[n] = append(delays[n], time.Since(began)-time.Duration(written))
				}
			}
		})
	}
	for ticks := time.Tick(linePeriod); b.Loop(); <-ticks {
		for _, k := range tasks {
			fmt.Fprintf(k.input, "%-99d\n", time.Since(began))
		}
	}
	if pods == 1 {
		// Several tasks on one machine would share the binary's pages.
		b.ReportMetric(tasks["0"].mebibytes(b), "launcher-PSS-MiB")
	}
	for _, k := range tasks {
		check(b, k.input.Close())
	}
	reading.Wait()
	all := slices.Sorted(slices.Values(slices.Concat(delays...)))
	if len(all) != followers*b.N {
		b.Fatalf("the followers read %d lines of %d", len(all), followers*b.N)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(all[len(all)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(all[len(all)*99/100].Seconds()*1000, "p99-ms")
}
