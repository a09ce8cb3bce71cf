package containers

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/network"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
	"github.com/fargate-kubelet/fargate-kubelet/internal/toolcache"
)

const busybox = "busybox:1.36"

var unavailable error

func TestMain(m *testing.M) {
	_, _ = toolcache.Busybox(context.Background()) // while the internet is in reach; the registry copes without
	unavailable = network.Enter()
	os.Exit(m.Run())
}

type fixture struct {
	*localaws.Cloud
	t      *testing.T
	dir    string
	images *registry.Registry
	engine *engine
}

func start(t *testing.T) *fixture {
	t.Parallel()
	if unavailable != nil && os.Getenv("CI") != "true" {
		t.Skip("containers cannot run here:", unavailable)
	}
	f := &fixture{t: t, dir: filepath.Join(t.TempDir(), "a,b:c")}
	f.must(unavailable)
	var err error
	f.images, err = registry.Start(registry.Options{Dir: t.TempDir()})
	f.must(err)
	t.Cleanup(f.images.Close)
	runtime, err := New(f.dir, f.images)
	f.must(err)
	f.engine = runtime.(*engine)
	f.Cloud, err = localaws.Start(localaws.Config{Runtime: runtime, NoRateLimits: true})
	f.must(err)
	t.Cleanup(func() {
		f.Close()
		if left, _ := os.ReadDir(filepath.Join(f.dir, "tasks")); len(left) > 0 {
			t.Errorf("tasks left their files: %v", left)
		}
	})
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

type definition = ecs.RegisterTaskDefinitionInput

func shell(name, script string) types.ContainerDefinition {
	return types.ContainerDefinition{Name: &name, Image: aws.String(busybox), Command: []string{"sh", "-c", script}}
}

func of(containers ...types.ContainerDefinition) definition {
	return definition{ContainerDefinitions: containers}
}

func (f *fixture) launch(d definition) string {
	f.t.Helper()
	d.Family, d.Cpu, d.Memory, d.NetworkMode = aws.String("test"), aws.String("256"), aws.String("512"), types.NetworkModeAwsvpc
	d.RequiresCompatibilities, d.ExecutionRoleArn = []types.Compatibility{types.CompatibilityFargate}, aws.String(localaws.ExecutionRoleARN)
	for i := range d.ContainerDefinitions {
		d.ContainerDefinitions[i].LogConfiguration = &types.LogConfiguration{LogDriver: types.LogDriverAwslogs, Options: map[string]string{
			"awslogs-group": localaws.LogGroup, "awslogs-region": localaws.Region, "awslogs-stream-prefix": "p",
		}}
	}
	client := ecs.NewFromConfig(f.SDKConfig())
	registered, err := client.RegisterTaskDefinition(f.t.Context(), &d)
	f.must(err)
	out, err := client.RunTask(f.t.Context(), &ecs.RunTaskInput{
		Cluster: aws.String(localaws.Cluster), TaskDefinition: registered.TaskDefinition.TaskDefinitionArn, LaunchType: types.LaunchTypeFargate,
		NetworkConfiguration: &types.NetworkConfiguration{AwsvpcConfiguration: &types.AwsVpcConfiguration{Subnets: f.Subnets()}},
	})
	f.must(err)
	return *out.Tasks[0].TaskArn
}

func (f *fixture) await(arn string, done func(localaws.TaskInfo) bool) (info localaws.TaskInfo) {
	f.t.Helper()
	for end := time.Now().Add(90 * time.Second); time.Now().Before(end); time.Sleep(20 * time.Millisecond) {
		for _, info = range f.Tasks() {
			if info.ARN == arn && done(info) {
				return info
			}
		}
	}
	f.t.Fatalf("gave up on a task that is %+v", info.TaskState)
	return info
}

func stopped(info localaws.TaskInfo) bool { return info.LastStatus == "STOPPED" }

func (f *fixture) run(d definition) localaws.TaskInfo {
	f.t.Helper()
	return f.await(f.launch(d), stopped)
}

func (f *fixture) logs(info localaws.TaskInfo) []string {
	return f.LogLines(localaws.LogGroup, "p/main/"+path.Base(info.ARN))
}

func (f *fixture) wantLogs(info localaws.TaskInfo, want ...string) {
	f.t.Helper()
	if got := f.logs(info); !slices.Equal(got, want) {
		f.t.Errorf("logged %q, want %q (%s; %s)", got, want, info.StoppedReason, info.Container("main").Reason)
	}
}

func TestContainerCannotTouchTheHost(t *testing.T) {
	f := start(t)
	script := fmt.Sprintf(`echo $$; test -e '%s' || echo hidden >&2; test -e /mark || echo fresh; echo >/mark
grep -c ' /proc/sys proc ro' /proc/mounts; mknod /node c 1 3 2>/dev/null || echo no mknod; grep CapEff /proc/self/status; stat -c %%a:%%u / /dev; exit 42`, f.dir)
	for range 2 {
		info := f.run(of(shell("main", script)))
		f.wantLogs(info, "1", "hidden", "fresh", "1", "no mknod", "CapEff:\t00000000a00425fb", "755:0", "755:0")
		if code := aws.ToInt(info.Container("main").ExitCode); code != 42 {
			t.Errorf("exit code %d", code)
		}
	}
}

func TestUsers(t *testing.T) {
	f := start(t)
	if onlyRootExists() {
		t.Skip("other users need root")
	}
	c := shell("main", `id -u; id -g; touch /x 2>/dev/null || echo refused >/dev/stdout; grep CapEff /proc/self/status`)
	c.User = aws.String("1000:2000")
	f.wantLogs(f.run(of(c)), "1000", "2000", "refused", "CapEff:\t0000000000000000")

	c = shell("main", `grep CapEff /proc/self/status`)
	c.LinuxParameters = &types.LinuxParameters{Capabilities: &types.KernelCapabilities{Drop: []string{"CHOWN", "NET_RAW"}}}
	f.wantLogs(f.run(of(c)), "CapEff:\t00000000a00405fa")
}

func TestImageSettings(t *testing.T) {
	f := start(t)
	f.must(f.images.Add("app:1", registry.Image{
		Base: busybox, Env: []string{"A=image", "B=image"}, WorkingDir: "/srv/app", StopSignal: "SIGUSR1",
		Entrypoint: []string{"sh", "-c", `trap 'echo usr1; exit' USR1; echo $0 $A $B $PWD; while :; do sleep 0.1; done`}, Cmd: []string{"cmd"},
	}))
	arn := f.launch(of(types.ContainerDefinition{
		Name: aws.String("main"), Image: aws.String("app:1"), Environment: []types.KeyValuePair{{Name: aws.String("B"), Value: aws.String("own")}},
	}))
	f.await(arn, func(info localaws.TaskInfo) bool { return len(f.logs(info)) > 0 || stopped(info) })
	_, err := ecs.NewFromConfig(f.SDKConfig()).StopTask(t.Context(), &ecs.StopTaskInput{Cluster: aws.String(localaws.Cluster), Task: &arn})
	f.must(err)
	f.wantLogs(f.await(arn, stopped), "cmd image own /srv/app", "usr1")
}

func TestVolumes(t *testing.T) {
	f := start(t)
	point := func(volume, at string, readOnly bool) types.MountPoint {
		return types.MountPoint{SourceVolume: &volume, ContainerPath: &at, ReadOnly: &readOnly}
	}
	first := shell("first", "echo shared >/v/file")
	first.Essential, first.MountPoints = aws.Bool(false), []types.MountPoint{point("scratch", "/v", false)}
	main := shell("main", `cat /data/file; for d in / /data /data/efs; do touch $d/x 2>/dev/null && echo $d; done; echo run >>/data/efs/runs; wc -l </data/efs/runs`)
	main.MountPoints, main.ReadonlyRootFilesystem = []types.MountPoint{point("efs", "/data/efs", false), point("scratch", "/data", true)}, aws.Bool(true)
	main.DependsOn = []types.ContainerDependency{{ContainerName: first.Name, Condition: types.ContainerConditionSuccess}}
	d := of(first, main)
	d.Volumes = []types.Volume{{Name: aws.String("scratch")}, {Name: aws.String("efs"), EfsVolumeConfiguration: &types.EFSVolumeConfiguration{FileSystemId: aws.String("fs-0123abcd")}}}
	f.wantLogs(f.run(d), "shared", "/data/efs", "1")
	f.wantLogs(f.run(d), "shared", "/data/efs", "2")
}

func TestAnImagesVolumeSeedsTheTasks(t *testing.T) {
	f := start(t)
	f.must(f.images.Add("app:1", registry.Image{Base: busybox, Volumes: []string{"/link/data/", "/absent", "/efs"}, Files: map[string]registry.File{
		"/link": {Link: "/real"}, "/real/data": {Mode: os.ModeDir | 0o750}, "/real/data/file": {}, "/undeclared/file": {}, "/efs/file": {},
	}}))
	c := shell("main", `for d in /link/data /absent /undeclared /efs; do echo $(stat -c %a $d) $(ls $d); done`)
	c.Image = aws.String("app:1")
	var volumes []types.Volume
	for _, at := range []string{"/link/data", "/absent", "/undeclared", "/efs"} {
		c.MountPoints = append(c.MountPoints, types.MountPoint{SourceVolume: aws.String(path.Base(at)), ContainerPath: &at})
		volumes = append(volumes, types.Volume{Name: aws.String(path.Base(at))})
	}
	volumes[3].EfsVolumeConfiguration = &types.EFSVolumeConfiguration{FileSystemId: aws.String("fs-0123abcd")}
	d := of(c)
	d.Volumes = volumes
	f.wantLogs(f.run(d), "750 file", "755", "755", "755")
}

func TestTmpfs(t *testing.T) {
	f := start(t)
	c := shell("main", `exec 2>/dev/null; for d in /plain /open /dev/shm /sealed; do
echo $d $(stat -c %a $d) $(($(stat -f -c '%b*%S' $d) >> 20)) $(echo '#!/bin/sh' >$d/x && echo writes) $(chmod +x $d/x && $d/x && echo runs); done`)
	c.ReadonlyRootFilesystem = aws.Bool(true)
	c.LinuxParameters = &types.LinuxParameters{Tmpfs: []types.Tmpfs{
		{ContainerPath: aws.String("/plain"), Size: 1},
		{ContainerPath: aws.String("/open"), Size: 2, MountOptions: []string{"exec", "mode=3770"}},
		{ContainerPath: aws.String("/dev/shm"), Size: 128},
		{ContainerPath: aws.String("/sealed"), Size: 3, MountOptions: []string{"ro"}},
	}}
	f.wantLogs(f.run(of(c)), "/plain 1777 1 writes", "/open 3770 2 writes runs", "/dev/shm 1777 128 writes", "/sealed 1777 3")
}

func TestNetworkSysctlsApplyToTheTask(t *testing.T) {
	f := start(t)
	main := shell("main", "cd /proc/sys; cat net/ipv4/ip_unprivileged_port_start kernel/msgmni")
	main.SystemControls = []types.SystemControl{{Namespace: aws.String("kernel.msgmni"), Value: aws.String("77")}}
	first := shell("first", "true")
	first.SystemControls = []types.SystemControl{{Namespace: aws.String("net.ipv4.ip_unprivileged_port_start"), Value: aws.String("80")}}
	first.Essential = aws.Bool(false)
	after := main
	after.DependsOn = []types.ContainerDependency{{ContainerName: first.Name, Condition: types.ContainerConditionSuccess}}
	f.wantLogs(f.run(of(first, after)), "80", "77")
	f.wantLogs(f.run(of(main)), "1024", "77")

	main.SystemControls[0].Namespace = aws.String("net.no_such_setting")
	if reason := f.run(of(main)).Container("main").Reason; !strings.Contains(reason, "net.no_such_setting") {
		t.Errorf("an unknown sysctl gave the reason %q", reason)
	}
}

func TestImageCommandAfterAnEntryPoint(t *testing.T) {
	f := start(t)
	c := types.ContainerDefinition{Name: aws.String("main"), Image: aws.String(busybox), EntryPoint: []string{"echo", "own"}}
	f.wantLogs(f.run(of(c)), "own")
	f.SetReadings(localaws.Readings{ImageCommandAppended: true})
	f.wantLogs(f.run(of(c)), "own sh")
	c.Command = []string{"command"}
	f.wantLogs(f.run(of(c)), "own command")
}

func TestSharedProcesses(t *testing.T) {
	f := start(t)
	other := shell("other", "")
	main := shell("main", `cat /proc/[0-9]*/cmdline | tr '\0' '\n' | grep -x "98[7]"; sleep 1000 &`)
	main.DependsOn = []types.ContainerDependency{{ContainerName: other.Name, Condition: types.ContainerConditionStart}}
	other.Command = []string{"sleep", "987"}
	d := of(other, main)
	d.PidMode = types.PidModeTask
	f.wantLogs(f.run(d), "987")
}

func TestFailures(t *testing.T) {
	f := start(t)
	missing, unknown := shell("main", ""), shell("main", "")
	missing.Command, unknown.Image = []string{"no-such-program"}, aws.String("no-such-image:1")
	for reason, c := range map[string]types.ContainerDefinition{"CannotStartContainerError": missing, "CannotPullContainerError": unknown} {
		if state := f.run(of(c)).Container("main"); !strings.HasPrefix(state.Reason, reason) || state.ExitCode != nil {
			t.Errorf("want %s, got %q with exit code %d", reason, state.Reason, aws.ToInt(state.ExitCode))
		}
	}
}

func TestAddressesAndMetadata(t *testing.T) {
	f := start(t)
	image, err := f.images.Pull(t.Context(), busybox, "", "")
	if f.must(err); len(image.HostBinds) > 0 && os.Getenv("CI") != "true" {
		t.Skip("needs a real busybox")
	}
	server := f.await(f.launch(of(shell("main", "echo hello >/index.html; httpd -p 80 -h /; echo up; sleep 1000"))),
		func(info localaws.TaskInfo) bool { return len(f.logs(info)) > 0 })
	client := f.run(of(shell("main", `wget -qO- http://`+server.IP+`; i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done
for p in "" /task /task/stats; do wget -qO- $ECS_CONTAINER_METADATA_URI_V4$p; done`)))
	lines := f.logs(client)
	if len(lines) != 4 || lines[0] != "hello" || client.IP == server.IP {
		t.Fatalf("%s asked %s, and logged %q", client.IP, server.IP, lines)
	}
	var own struct {
		DockerID string
		Networks []struct{ IPv4Addresses []string }
	}
	var task struct{ TaskARN string }
	var stats map[string]struct {
		Memory struct{ Usage int64 } `json:"memory_stats"`
		CPU    struct {
			Usage map[string]int64 `json:"cpu_usage"`
		} `json:"cpu_stats"`
	}
	for i, into := range []any{&own, &task, &stats} {
		f.must(json.Unmarshal([]byte(lines[i+1]), into))
	}
	if s := stats[own.DockerID]; own.Networks[0].IPv4Addresses[0] != client.IP || task.TaskARN != client.ARN || s.Memory.Usage == 0 || s.CPU.Usage["total_usage"] == 0 {
		t.Errorf("metadata: %s", lines[1:])
	}
}
