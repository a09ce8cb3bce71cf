package task

import (
	"strconv"
	"strings"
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

// ParseContainerID reads an ID from a pod's status. It returns false for an
// empty ID or another runtime's, and leaves any part that is missing empty.
func ParseContainerID(text string) (ContainerID, bool) {
	rest, ours := strings.CutPrefix(text, containerIDScheme)
	if !ours {
		return ContainerID{}, false
	}
	rest, count, restarted := strings.Cut(rest, "#")
	var id ContainerID
	id.Task, id.Container, _ = strings.Cut(rest, "/")
	if restarted {
		restarts, _ := strconv.ParseInt(count, 10, 32)
		id.Restarts = int(restarts)
	}
	return id, true
}
