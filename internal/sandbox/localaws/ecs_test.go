package localaws_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

func TestLifecycleInBothSpellings(t *testing.T) {
	f := start(t, localaws.Config{})
	in := f.launchOf(server)
	in.Tags = []types.Tag{{Key: aws.String("team"), Value: aws.String("a")}}
	arn := f.run(in)
	info := f.reaches(arn, "RUNNING")
	task := f.describe(arn).Tasks[0]
	equal(t, []any{task.Version, *task.Attachments[0].Type, *task.Containers[0].NetworkInterfaces[0].PrivateIpv4Address, len(task.Tags)},
		[]any{int64(3), "ElasticNetworkInterface", info.IP, 1})
	equal(t, task.StartedAt.Sub(info.StartedAt).Abs() < 3*time.Millisecond, true)

	must(f.ecs.StopTask(t.Context(), &ecs.StopTaskInput{Cluster: cluster, Task: &arn, Reason: aws.String("done")}))
	var states []string
	for _, s := range f.reaches(arn, "STOPPED").History {
		states = append(states, s.LastStatus+"/"+s.DesiredStatus)
	}
	equal(t, strings.Join(states, " "), "PROVISIONING/RUNNING PENDING/RUNNING RUNNING/RUNNING RUNNING/STOPPED DEPROVISIONING/STOPPED STOPPED/STOPPED")
	equal(t, len(f.describe(arn).Tasks[0].Tags), 0)
	last := *f.receive(0)[5].Body
	for text, want := range map[string]bool{
		`"type":"eni"`: true, `"updatedAt":"2`: true, `"version":6`: true, `"exitCode":143`: true, `"stopCode":"UserInitiated"`: true,
		`"healthStatus"`: false, `"tags"`: false,
	} {
		if strings.Contains(last, text) != want {
			t.Errorf("want %s present=%t in %s", text, want, last)
		}
	}
}

func TestContainerOrder(t *testing.T) {
	f := start(t, localaws.Config{TimeScale: 0.002, AllStates: true})
	info := f.reaches(f.run(f.launchOf(
		shell("app", "exit 3", after("init", "SUCCESS")),
		shell("init", "sleep 5", after("proxy", "START")),
		shell("proxy", `trap "" TERM; sleep infinity`),
	)), "STOPPED")
	app, setUp, proxy := info.Container("app"), info.Container("init"), info.Container("proxy")
	equal(t, []any{info.StopCode, *app.ExitCode, *setUp.ExitCode, *proxy.ExitCode, app.StartedAt.Before(setUp.StoppedAt)},
		[]any{"EssentialContainerExited", 3, 0, 137, false})

	failing := f.launchOf(shell("app", "true", after("init", "SUCCESS")), shell("init", "exit 1"))
	info = f.reaches(f.run(failing), "STOPPED")
	equal(t, []any{info.StopCode, info.Container("app").ExitCode == nil}, []any{"TaskFailedToStart", true})

	f.SetReadings(localaws.Readings{FailedDependencyHangs: true})
	arn := f.run(failing)
	f.until(func() bool { info, _ = f.Task(arn); return info.Container("init").ExitCode != nil })
	equal(t, info.LastStatus+"/"+info.DesiredStatus, "PENDING/RUNNING")
}

func TestAStopSignalsTogetherAllThatNothingDependsOn(t *testing.T) {
	f := start(t, localaws.Config{})
	const stubborn = `trap "" TERM; sleep infinity`
	arn := f.run(f.launchOf(
		shell("setup", "true"),
		shell("proxy", "sleep infinity"),
		shell("app", stubborn, after("setup", "SUCCESS"), after("proxy", "START")),
		shell("a", "sleep infinity", after("setup", "SUCCESS")),
		shell("b", "sleep infinity", after("setup", "SUCCESS")),
	))
	info := f.reaches(arn, "RUNNING")
	equal(t, f.StopTask(arn, ""), nil)
	f.until(func() bool {
		info, _ = f.Task(arn)
		return info.Container("a").ExitCode != nil && info.Container("b").ExitCode != nil
	})
	equal(t, []string{info.Container("app").LastStatus, info.Container("proxy").LastStatus}, []string{"RUNNING", "RUNNING"})
	equal(t, f.OOMContainer(arn, "app"), nil)
	equal(t, f.reaches(arn, "STOPPED").Container("proxy").ExitCode, new(143))
}

func TestAPendingTaskCanHideItsRunningContainers(t *testing.T) {
	f := start(t, localaws.Config{})
	in := f.launchOf(shell("init", "sleep infinity"), shell("app", "true", after("init", "SUCCESS")))
	for _, hides := range []bool{false, true} {
		f.SetReadings(localaws.Readings{PendingHidesRunning: hides})
		arn := f.run(in)
		f.until(func() bool { info, _ := f.Task(arn); return info.Container("init").LastStatus == "RUNNING" })
		described := slices.ContainsFunc(f.describe(arn).Tasks[0].Containers, func(c types.Container) bool { return *c.LastStatus == "RUNNING" })
		events := f.receive(0)
		told := strings.Contains(*events[len(events)-1].Body, `"lastStatus":"RUNNING"`)
		equal(t, []bool{described, told}, []bool{!hides, !hides})
	}
}

func TestAScriptedImageHasACommandToAppend(t *testing.T) {
	f := start(t, localaws.Config{Readings: localaws.Readings{ImageCommandAppended: true}})
	// Without the image's command as its text, this shell would run for ever.
	app := shell("app", "")
	app.Command = nil
	equal(t, f.reaches(f.run(f.launchOf(app)), "STOPPED").Container("app").ExitCode, new(0))
}

func TestRegistrationRules(t *testing.T) {
	f := start(t, localaws.Config{NoRateLimits: true})
	type input = ecs.RegisterTaskDefinitionInput
	first := func(in *input) *types.ContainerDefinition { return &in.ContainerDefinitions[0] }
	tmpfs := func(at string, size int32, options ...string) func(*input) {
		return func(in *input) {
			first(in).LinuxParameters = &types.LinuxParameters{Tmpfs: []types.Tmpfs{{ContainerPath: &at, Size: size, MountOptions: options}}}
		}
	}
	for text, spoil := range map[string]func(*input){
		"absolute path":            tmpfs("run", 1),
		"tmpfs size":               tmpfs("/run", 0),
		"tmpfs mount option":       tmpfs("/run", 1, "exec", "size=1g"),
		"No Fargate configuration": func(in *input) { in.Memory = aws.String("4096") },
		"at least one essential":   func(in *input) { first(in).Essential = aws.Bool(false) },
		"Container.name":           func(in *input) { first(in).Name = aws.String("a.b") },
		"at most 10":               func(in *input) { in.ContainerDefinitions = make([]types.ContainerDefinition, 11) },
		"Max allowed length":       func(in *input) { first(in).Command = []string{strings.Repeat("x", 64<<10)} },
		"stopTimeout":              func(in *input) { first(in).StopTimeout = aws.Int32(121) },
		"dnsServers":               func(in *input) { first(in).DnsServers = []string{"10.0.0.2"} },
		"execution role":           func(in *input) { first(in).LogConfiguration = &types.LogConfiguration{LogDriver: "awslogs"} },
		"cycle":                    func(in *input) { *first(in) = shell("app", "", after("app", "START")) },
		"cannot be an essential":   func(in *input) { *in = *definition(server, shell("b", "", after("app", "SUCCESS"))) },
		"mapped multiple times": func(in *input) {
			first(in).PortMappings = []types.PortMapping{{ContainerPort: aws.Int32(80)}, {ContainerPort: aws.Int32(80)}}
		},
	} {
		in := definition(server)
		spoil(in)
		_, err := f.ecs.RegisterTaskDefinition(t.Context(), in)
		refused(t, err, "ClientException", text)
	}
}

func TestConcurrentRevisions(t *testing.T) {
	f := start(t, localaws.Config{Timings: localaws.Timings{Register: time.Hour}})
	errs := make(chan error, 2)
	for range 2 {
		go func() { _, err := f.ecs.RegisterTaskDefinition(t.Context(), definition(server)); errs <- err }()
	}
	refused(t, <-errs, "ClientException", "Too many concurrent attempts")
}

func TestRetiringADefinition(t *testing.T) {
	f := start(t, localaws.Config{})
	older, newer := f.launchOf(server), f.launchOf(server)
	remove := &ecs.DeleteTaskDefinitionsInput{TaskDefinitions: []string{"web:2"}}
	equal(t, len(must(f.ecs.DeleteTaskDefinitions(t.Context(), remove)).Failures), 1)
	must(f.ecs.DeregisterTaskDefinition(t.Context(), &ecs.DeregisterTaskDefinitionInput{TaskDefinition: newer.TaskDefinition}))
	_, err := f.try(newer)
	refused(t, err, "InvalidParameterException", "inactive")
	equal(t, must(f.ecs.DescribeTaskDefinition(t.Context(), &ecs.DescribeTaskDefinitionInput{TaskDefinition: aws.String("web")})).TaskDefinition.Revision, 1)
	equal(t, must(f.ecs.ListTaskDefinitions(t.Context(), nil)).TaskDefinitionArns, []string{*older.TaskDefinition})
	equal(t, must(f.ecs.ListTaskDefinitionFamilies(t.Context(), nil)).Families, []string{"web"})
	equal(t, len(must(f.ecs.DeleteTaskDefinitions(t.Context(), remove)).TaskDefinitions), 1)

	f.until(func() bool { _, err = f.ecs.DeleteTaskDefinitions(t.Context(), remove); return err != nil })
	refused(t, err, "ThrottlingException", "Rate exceeded")
	equal(t, f.Throttles("DeleteTaskDefinitions"), 1)
}

func TestLaunchRules(t *testing.T) {
	f := start(t, localaws.Config{})
	valid := f.launchOf(server)
	for text, spoil := range map[string]func(*ecs.RunTaskInput){
		"startedBy":   func(in *ecs.RunTaskInput) { in.StartedBy = aws.String("a.b") },
		"clientToken": func(in *ecs.RunTaskInput) { in.ClientToken = aws.String("a b") },
		"tags":        func(in *ecs.RunTaskInput) { in.Tags = []types.Tag{{Key: aws.String("a,b")}} },
		"both": func(in *ecs.RunTaskInput) {
			in.CapacityProviderStrategy = []types.CapacityProviderStrategyItem{{CapacityProvider: aws.String("FARGATE")}}
		},
		"8192": func(in *ecs.RunTaskInput) {
			in.Overrides = &types.TaskOverride{ContainerOverrides: []types.ContainerOverride{{Name: server.Name, Command: []string{strings.Repeat("x", 8192)}}}}
		},
	} {
		in := valid
		spoil(&in)
		_, err := f.try(in)
		refused(t, err, "InvalidParameterException", text)
	}
	equal(t, len(f.Tasks()), 0)
}

func TestClientTokens(t *testing.T) {
	f := start(t, localaws.Config{})
	in := f.launchOf(server)
	in.ClientToken = aws.String("one")
	f.RefuseLaunches(localaws.NoCapacity, 1)
	for range 2 {
		equal(t, len(must(f.try(in)).Failures), 1)
	}
	f.SetReadings(localaws.Readings{RefusalFreesToken: true})
	f.LoseReplies("RunTask", 1)
	_, err := f.try(in)
	equal(t, []any{err != nil, len(f.Tasks())}, []any{true, 1})
	arn := f.run(in)
	equal(t, arn, f.Tasks()[0].ARN)

	other := in
	other.Group = aws.String("other")
	_, err = f.try(other)
	var conflict *types.ConflictException
	if !errors.As(err, &conflict) {
		t.Fatalf("got %v, want a conflict", err)
	}
	equal(t, conflict.ResourceIds, []string{arn})

	equal(t, f.StopTask(arn, ""), nil)
	f.reaches(arn, "STOPPED")
	equal(t, must(f.try(in)).Tasks[0].Version, 0)
	equal(t, f.ForgetTask(arn), nil)
	equal(t, *f.describe(arn).Failures[0].Reason, "MISSING")
	equal(t, f.run(in) == arn, false)
}

func TestListsQuotaAndStaleReads(t *testing.T) {
	f := start(t, localaws.Config{VCPUQuota: 1.25})
	in := f.launchOf(server)
	in.Count = aws.Int32(6)
	out := must(f.try(in))
	equal(t, []int{len(out.Tasks), len(out.Failures)}, []int{5, 1})
	f.ShortPages(2)
	var sizes []int
	for pages := ecs.NewListTasksPaginator(f.ecs, &ecs.ListTasksInput{Cluster: cluster, StartedBy: in.StartedBy}); pages.HasMorePages(); {
		sizes = append(sizes, len(must(pages.NextPage(t.Context())).TaskArns))
	}
	equal(t, sizes, []int{2, 2, 1})
	_, err := f.ecs.ListTasks(t.Context(), &ecs.ListTasksInput{Cluster: cluster, StartedBy: in.StartedBy, DesiredStatus: "STOPPED"})
	refused(t, err, "InvalidParameterException", "startedBy")
	for _, hide := range []func(time.Duration) func(){f.StaleReads, f.HideYoungTasks} {
		undo := hide(time.Hour)
		equal(t, len(f.describe(*out.Tasks[0].TaskArn).Tasks), 0)
		undo()
		equal(t, len(f.describe(*out.Tasks[0].TaskArn).Tasks), 1)
	}
}

func TestFaults(t *testing.T) {
	f := start(t, localaws.Config{})
	in := f.launchOf(server)
	for failure, code := range map[localaws.Failure]string{
		localaws.Throttle: "ThrottlingException", localaws.ServerError: "ServerException", localaws.Unavailable: "ServiceUnavailable",
		localaws.AccessDenied: "AccessDeniedException", localaws.RequestLimitExceeded: "InvalidParameterException",
	} {
		f.RefuseLaunches(failure, 1)
		_, err := f.try(in)
		refused(t, err, code, "")
	}
	f.RefuseLaunches(localaws.NoSpotCapacity, localaws.UntilCleared)
	for failure, text := range map[localaws.StartFailure]string{
		localaws.ENITimeout: "Timeout waiting", localaws.SubnetExhausted: "Unexpected EC2 error",
		localaws.ImagePull: "CannotPullContainerError", localaws.CannotStartContainer: "CannotStartContainerError",
	} {
		f.FailStarts(localaws.StartFault{Failure: failure, Image: "busybox", Times: 1})
		info := f.reaches(f.run(in), "STOPPED")
		equal(t, []any{info.StopCode, strings.HasPrefix(info.StoppedReason, text), info.Containers[0].ExitCode == nil}, []any{"TaskFailedToStart", true, true})
	}

	f.InjectContainer("guard")
	f.HoldPending(nil)
	arn := f.run(in)
	f.reaches(arn, "PENDING")
	f.ClearFaults()
	f.reaches(arn, "RUNNING")
	equal(t, f.InterruptSpot(arn, time.Hour), nil)
	task := f.describe(arn).Tasks[0]
	equal(t, []any{*task.LastStatus, *task.DesiredStatus, string(task.StopCode), len(task.Containers)}, []any{"RUNNING", "STOPPED", "SpotInterruption", 2})

	arn = f.run(in)
	f.reaches(arn, "RUNNING")
	equal(t, f.OOMContainer(arn, "app"), nil)
	equal(t, strings.HasPrefix(f.reaches(arn, "STOPPED").Container("app").Reason, "OutOfMemoryError"), true)
}

func TestOneBadNameRefusesTheWholeCall(t *testing.T) {
	f := start(t, localaws.Config{})
	arn := f.run(f.launchOf(server))
	for name, text := range map[string]string{
		arn + "0": "taskId length", "": "taskId length", strings.Repeat("z", 32): "Identifier is invalid",
		strings.Replace(arn, "/"+localaws.Cluster+"/", "/other/", 1): "is for cluster other",
		strings.Replace(arn, localaws.Account, "444455556666", 1):    "Identifier is invalid",
	} {
		_, err := f.ecs.DescribeTasks(t.Context(), &ecs.DescribeTasksInput{Cluster: aws.String(localaws.Cluster), Tasks: []string{arn, name}})
		refused(t, err, "InvalidParameterException", text)
		_, err = f.ecs.StopTask(t.Context(), &ecs.StopTaskInput{Cluster: aws.String(localaws.Cluster), Task: &name})
		refused(t, err, "InvalidParameterException", text)
	}
}
