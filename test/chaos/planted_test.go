//go:build chaos

package chaos

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// Faults are planted here to show that the judge finds them, since otherwise a count of 0 would prove nothing.
func TestJudgeFindsPlantedFaults(t *testing.T) {
	plainTask := func(uid, id string, from, to int64) localaws.TaskInfo {
		state := localaws.TaskState{
			LastStatus: "STOPPED", DesiredStatus: "STOPPED", CreatedAt: time.Unix(from, 0), UpdatedAt: time.Unix(to, 0),
			Containers: []localaws.ContainerState{{Name: "main", ExitCode: new(3), StartedAt: time.Unix(from, 0), StoppedAt: time.Unix(to, 0)}},
		}
		return localaws.TaskInfo{TaskState: state, History: []localaws.TaskState{state}, ARN: "task/" + id, Group: "fk1_" + uid + "_1_key"}
	}
	plain := func(uid, id string, from, to int64) taskRecord {
		return recordOf(plainTask(uid, id, from, to), nil, time.Time{}, false)
	}
	// The launcher runs for 10 s, and exits with the code.
	wrapped := func(id string, from int64, code int, released bool, log ...string) taskRecord {
		info := plainTask("uid", id, from, from+10)
		info.Containers[0].ExitCode = &code
		info.Containers = append(info.Containers, localaws.ContainerState{Name: task.AgentContainer})
		return recordOf(info, log, time.Unix(0, 0), released)
	}
	own, orphan, neverRan := plain("uid", "aaa", 10, 20), plain("gone", "ccc", 10, 20), plain("uid", "bbb", 15, 16)
	orphan.LastStatus = "RUNNING"
	neverRan.program.StartedAt = time.Time{}
	ownWrapped := wrapped("aaa", 10, 3, true, "start 1500", "end 3 19.50")
	agentLeft := ownWrapped
	agentLeft.LastStatus = "RUNNING"
	spare := func(id, status string, log ...string) taskRecord {
		info := plainTask("", id, 0, 20)
		info.Group, info.LastStatus = "fk2_pool_namespace_256_"+id, status
		info.Containers = append(info.Containers, localaws.ContainerState{Name: task.AgentContainer})
		return recordOf(info, log, time.Unix(0, 0), false)
	}
	claimed := spare("aaa", "STOPPED", "start 1500 uid", "end 3 19.50")
	sharedSpare := claimed
	sharedSpare.ownedBy("other", time.Unix(16, 0))

	for name, c := range map[string]struct {
		code   int32
		seenAt int64
		tasks  taskRecords
		want   [4]int // wrong, doubled, leaked, shared
	}{
		"nothing":         {3, 50, taskRecords{own}, [4]int{}},
		"wrong exit code": {4, 50, taskRecords{own}, [4]int{1, 0, 0}},
		"ended too soon":  {3, 15, taskRecords{own}, [4]int{1, 0, 0}},
		"ran twice":       {3, 50, taskRecords{own, plain("uid", "bbb", 30, 40)}, [4]int{1, 1, 0}},
		"two live tasks":  {3, 50, taskRecords{own, neverRan}, [4]int{0, 1, 0}},
		"orphan":          {3, 50, taskRecords{own, orphan}, [4]int{0, 0, 1}},

		"wrapped, nothing":                        {3, 50, taskRecords{ownWrapped}, [4]int{}},
		"wrapped, ended before its program":       {3, 19, taskRecords{ownWrapped}, [4]int{1, 0, 0}},
		"wrapped, ended before its shim":          {3, 17, taskRecords{wrapped("aaa", 10, 3, true, "start 1500", "end 3 16.50")}, [4]int{}},
		"wrapped, an earlier task never released": {3, 50, taskRecords{wrapped("bbb", 0, 143, false), ownWrapped}, [4]int{}},
		"wrapped, stopped in its first instant":   {143, 50, taskRecords{wrapped("aaa", 10, 143, true)}, [4]int{}},
		"wrapped, the launcher's code":            {1, 50, taskRecords{wrapped("aaa", 10, 1, true, "start 1500", "end 3 19.50")}, [4]int{1, 0, 0}},
		"wrapped, an exit with no release":        {143, 50, taskRecords{wrapped("aaa", 10, 143, false)}, [4]int{1, 0, 0}},
		"wrapped, a success with no start":        {0, 50, taskRecords{wrapped("aaa", 10, 0, true)}, [4]int{1, 0, 0}},
		"wrapped, ran twice in one task":          {3, 50, taskRecords{wrapped("aaa", 10, 3, true, "start 1200", "start 1500", "end 3 19.50")}, [4]int{1, 1, 0}},
		"wrapped, ran before its release":         {3, 50, taskRecords{wrapped("bbb", 0, 143, false, "start 100"), ownWrapped}, [4]int{1, 1, 0}},
		"wrapped, released twice":                 {3, 50, taskRecords{wrapped("bbb", 0, 143, true), ownWrapped}, [4]int{0, 1, 0}},
		"wrapped, its agent left running":         {3, 50, taskRecords{agentLeft}, [4]int{0, 0, 1}},

		"spare, nothing":                       {3, 50, taskRecords{spare("bbb", "STOPPED"), claimed}, [4]int{}},
		"spare, claimed after an earlier task": {3, 50, taskRecords{wrapped("bbb", 1, 143, false), claimed}, [4]int{}},
		"spare, claimed beside a live task":    {3, 50, taskRecords{wrapped("bbb", 8, 143, false), claimed}, [4]int{0, 1, 0}},
		"spare, left running":                  {3, 50, taskRecords{spare("bbb", "RUNNING"), claimed}, [4]int{0, 0, 1}},
		"spare, served two pods":               {3, 50, taskRecords{sharedSpare}, [4]int{0, 0, 0, 1}},
	} {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "once-0", UID: "uid"},
			Spec:       corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever},
			Status: corev1.PodStatus{Phase: corev1.PodFailed, ContainerStatuses: []corev1.ContainerStatus{{
				ContainerID: "ecs://aaa/main",
				State:       corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ContainerID: "ecs://aaa/main", ExitCode: c.code}},
			}}},
		}
		v := judge(podwatch.History{{Pod: pod, SeenAt: time.Unix(c.seenAt, 0)}}, c.tasks, nil)
		const absentWorkloads = 4
		if got := [4]int{len(v.wrong) - absentWorkloads, len(v.doubled), len(v.leaked), len(v.shared)}; got != c.want {
			t.Errorf("%s: got %v, want %v: %+v", name, got, c.want, v)
		}
	}

	running := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
		ContainerID: "ecs://aaa/main", State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
	}}}}
	for seenAt, want := range map[int64]string{12: "was running before its container started", 16: ""} {
		if got := (taskRecords{ownWrapped}).contradicts(podwatch.Version{Pod: running, SeenAt: time.Unix(seenAt, 0)}, false); got != want {
			t.Errorf("a launcher from 10 s and its program from 15 s, running at %d s: got %q, want %q", seenAt, got, want)
		}
	}
}

func TestJudgeFindsPlantedFaultsInRestartsInPlace(t *testing.T) {
	info := localaws.TaskInfo{ARN: "task/aaa", TaskState: localaws.TaskState{
		LastStatus: "RUNNING", DesiredStatus: "RUNNING", Containers: []localaws.ContainerState{{Name: "main"}, {Name: task.AgentContainer}},
	}}
	own := taskRecords{recordOf(info, []string{"start 1000", "crash 201", "start 1200", "crash 202", "start 2400"}, time.Unix(0, 0), true)}
	pod := func(count int32, run int, lastCode int32) *corev1.Pod {
		last := task.ContainerID{Task: "aaa", Container: "main", Restarts: run - 1}.WithTimes(time.Unix(1, 0), time.Unix(2, 0))
		return &corev1.Pod{Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyAlways}, Status: corev1.PodStatus{
			Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}},
			ContainerStatuses: []corev1.ContainerStatus{{
				ContainerID: task.ContainerID{Task: "aaa", Container: "main", Restarts: run}.String(), RestartCount: count,
				State:                corev1.ContainerState{Running: &corev1.ContainerStateRunning{}},
				LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{ContainerID: last, ExitCode: lastCode}},
			}},
		}}
	}
	for name, c := range map[string]struct {
		pod    *corev1.Pod
		seenAt int64
		wrong  bool
	}{
		"nothing":                    {pod(2, 2, 202), 30, false},
		"a run shown early":          {pod(2, 2, 202), 20, true},
		"a run that never was":       {pod(3, 3, 202), 30, true},
		"a restart counted twice":    {pod(3, 2, 202), 30, true},
		"a restart not counted":      {pod(1, 2, 202), 30, true},
		"a run never shown":          {pod(1, 1, 201), 30, true},
		"another run's code as last": {pod(2, 2, 201), 30, true},
	} {
		got := own.contradicts(podwatch.Version{Pod: c.pod, SeenAt: time.Unix(c.seenAt, 0)}, false) + own.unsettled(c.pod)
		if (got != "") != c.wrong {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
