package task

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const containerIDScheme = "ecs://"

// ContainerID names one run of a container. Pods' statuses store it as
// "ecs://TASK/CONTAINER" or "ecs://TASK/CONTAINER#RESTARTS", so the format is kept for good.
type ContainerID struct {
	// Task is the task's ID, not its ARN.
	Task      string
	Container string
	// Restarts counts the container's earlier runs in the same task.
	Restarts int
}

func (id ContainerID) String() string {
	text := containerIDScheme + id.Task + "/" + id.Container
	if id.Restarts > 0 {
		text += "#" + strconv.Itoa(id.Restarts)
	}
	return text
}

// WithTimes is the ID for the terminated state of a run that shares its task, and so its log stream, with others.
// It ends in "#RESTARTS@STARTED-FINISHED", in Unix milliseconds, since the status's own times are whole seconds.
// A status's own containerID never has this form, in which an older node would miss the count.
func (id ContainerID) WithTimes(started, finished time.Time) string {
	if started.IsZero() {
		started = finished
	}
	return fmt.Sprintf("%s%s/%s#%d@%d-%d", containerIDScheme, id.Task, id.Container, id.Restarts, started.UnixMilli(), finished.UnixMilli())
}

// RunTimes returns the times in an ID that WithTimes made, and false for any other.
func RunTimes(text string) (started, finished time.Time, found bool) {
	_, times, _ := strings.Cut(text, "@")
	var from, until int64
	if _, err := fmt.Sscanf(times, "%d-%d", &from, &until); err != nil {
		return time.Time{}, time.Time{}, false
	}
	return time.UnixMilli(from), time.UnixMilli(until), true
}

// ParseContainerID reads an ID from a pod's status. It returns false for an
// empty ID or another runtime's, and leaves any part that is missing empty.
func ParseContainerID(text string) (ContainerID, bool) {
	rest, ours := strings.CutPrefix(text, containerIDScheme)
	if !ours {
		return ContainerID{}, false
	}
	rest, _, _ = strings.Cut(rest, "@")
	rest, count, restarted := strings.Cut(rest, "#")
	var id ContainerID
	id.Task, id.Container, _ = strings.Cut(rest, "/")
	if restarted {
		restarts, _ := strconv.ParseInt(count, 10, 32)
		id.Restarts = int(restarts)
	}
	return id, true
}
