//go:build chaos

package chaos

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
	"github.com/fargate-kubelet/fargate-kubelet/internal/podstate"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/podwatch"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// In a wrapped task ECS sees only the launcher, so every program logs its own start and end. The start
// is the kernel's, in hundredths of a second since boot: the line itself may come after the status.
// A spare's group names no pod, so a program that may run in one logs its pod's UID too.
const (
	defineEnd = `end() { trap '' TERM; read -r up _ </proc/uptime; echo "end $1 $up"; exit $1; }; crash() { trap '' TERM; echo "crash $1"; exit $1; }; `
	logStart  = `read -r stat </proc/self/stat; set -- $stat; echo "start ${22} $POD"; `
)

// taskRecord is what really happened in one task.
type taskRecord struct {
	localaws.TaskInfo
	// program is the pod's own process. Its StartedAt is zero if it cannot have run.
	program localaws.ContainerState
	// starts are those that the program logged. crashes has the exit code of each run that another may follow in the task.
	starts  []time.Time
	crashes []int
	// owners are the pods that its group, its program or a stored state names: none for an unclaimed spare, and otherwise one.
	owners []types.UID
	// ownedAt is when it is first known to have been a pod's.
	ownedAt time.Time
}

// taskRecords is every task that one pod has had, oldest first.
type taskRecords []taskRecord

func (w *world) taskRecords(history podwatch.History) (all taskRecords) {
	released, namedBy := map[string]bool{}, map[string]podwatch.History{}
	for _, v := range history {
		stored, _ := podstate.Stored(v.Pod)
		if state, err := podstate.Parse(stored, v.UID); err == nil {
			released[state.Task], namedBy[state.Task] = released[state.Task] || state.Released, append(namedBy[state.Task], v)
		}
	}
	for _, info := range w.AWS.Tasks() {
		t := recordOf(info, w.Logs(info, "main"), w.boot, released[info.ARN])
		for _, v := range namedBy[info.ARN] {
			t.ownedBy(v.UID, v.SeenAt)
		}
		all = append(all, t)
	}
	slices.SortStableFunc(all, func(a, b taskRecord) int { return a.ownedAt.Compare(b.ownedAt) })
	return all
}

func (t *taskRecord) ownedBy(uid types.UID, at time.Time) {
	if len(t.owners) == 0 || at.Before(t.ownedAt) {
		t.ownedAt = at
	}
	if !slices.Contains(t.owners, uid) {
		t.owners = append(t.owners, uid)
	}
}

func (t taskRecord) spare() bool { return strings.HasPrefix(t.Group, "fk2_") }

// recordOf joins ECS's account to the program's log. A program that is stopped in its first instant
// logs nothing, so one whose launcher the node had released may have run.
func recordOf(info localaws.TaskInfo, log []string, boot time.Time, released bool) taskRecord {
	t := taskRecord{TaskInfo: info, program: info.Container("main")}
	if parts := strings.Split(t.Group, "_"); parts[0] == "fk1" {
		t.ownedBy(types.UID(parts[1]), t.CreatedAt)
	}
	const killed = 137
	if t.wrapped() && t.program.ExitCode != nil {
		// A shim outlives its program until the node has the exit. The program's own line, if it has one, is more exact.
		t.program.StoppedAt = t.program.StoppedAt.Add(-local.AckWait)
	}
	for _, line := range log {
		var n int
		if _, err := fmt.Sscanf(line, "start %d", &n); err == nil {
			t.starts = append(t.starts, boot.Add(time.Duration(n)*10*time.Millisecond))
			t.program.StartedAt = t.starts[0]
			if words := strings.Fields(line); len(words) > 2 {
				t.ownedBy(types.UID(words[2]), t.starts[0])
			}
		} else if _, err := fmt.Sscanf(line, "crash %d", &n); err == nil {
			t.crashes = append(t.crashes, n)
		} else if _, err := fmt.Sscanf(line, "end %d", &n); err == nil && t.program.ExitCode != nil && *t.program.ExitCode != killed {
			t.program.ExitCode = &n
			if uptime, err := time.ParseDuration(line[strings.LastIndexByte(line, ' ')+1:] + "s"); err == nil && t.wrapped() {
				t.program.StoppedAt = boot.Add(uptime)
			}
		}
	}
	if t.wrapped() && len(t.starts) == 0 && !released {
		t.program = localaws.ContainerState{}
	}
	return t
}

// bootTime errs early, as /proc/uptime is cut to hundredths.
func bootTime() (time.Time, error) {
	now := time.Now()
	text, err := os.ReadFile("/proc/uptime")
	if err != nil {
		return now, err
	}
	seconds, _, _ := strings.Cut(string(text), " ")
	uptime, err := time.ParseDuration(seconds + "s")
	return now.Add(-uptime - 10*time.Millisecond), err
}

func (t taskRecord) wrapped() bool { return t.Container(task.AgentContainer).Name != "" }

func (own taskRecords) where(match func(taskRecord) bool) taskRecords {
	return slices.DeleteFunc(slices.Clone(own), func(t taskRecord) bool { return !match(t) })
}

// mayHaveRun holds the tasks that a status may count as runs.
func (own taskRecords) mayHaveRun() taskRecords {
	return own.where(func(t taskRecord) bool { return !t.program.StartedAt.IsZero() })
}

// ran holds the tasks that a status must count as runs.
func (own taskRecords) ran() taskRecords {
	return own.mayHaveRun().where(func(t taskRecord) bool { return len(t.starts) > 0 || !t.wrapped() })
}

// mayHaveStarted counts the runs that can have begun by a time. The run after a crash may be stopped before it logs.
func (t taskRecord) mayHaveStarted(by time.Time) (runs int) {
	if t.program.StartedAt.IsZero() || t.program.StartedAt.After(by) {
		return 0
	}
	for runs = 1; runs <= len(t.crashes) && (runs >= len(t.starts) || !t.starts[runs].After(by)); {
		runs++
	}
	return runs
}

// restartsInTask is the count in a container's ID.
func restartsInTask(containerID string) int {
	id, _ := task.ParseContainerID(containerID)
	return id.Restarts
}

func (own taskRecords) withContainer(id string) taskRecord {
	for _, t := range own {
		if strings.Contains(id, path.Base(t.ARN)) {
			return t
		}
	}
	return taskRecord{}
}

// liveAt reports whether a task that had been launched could still run a container at that time.
func (t taskRecord) liveAt(at time.Time) bool {
	return !slices.ContainsFunc(t.History, func(s localaws.TaskState) bool {
		return !s.UpdatedAt.After(at) && s.DesiredStatus == "STOPPED" && s.Container("main").LastStatus != "RUNNING"
	})
}

// worksAt leaves out the moment for which a wrapped task's agent outlives a finished program.
func (t taskRecord) worksAt(at time.Time) bool {
	return t.liveAt(at) && (t.program.ExitCode == nil || t.program.StoppedAt.After(at))
}

func (own taskRecords) overlap() string {
	for _, first := range own {
		for _, second := range own {
			if first.ownedAt.Before(second.ownedAt) && first.liveAt(second.ownedAt) {
				return fmt.Sprintf("%s was launched or claimed at %s, while %s was live", second.Group, second.ownedAt.Format(time.TimeOnly), first.Group)
			}
		}
	}
	return ""
}
