package harness

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// ContainerLogs returns a container's lines in CloudWatch Logs, from every task of the pod, oldest first.
func (e Env) ContainerLogs(pod *corev1.Pod, container string) (lines []string) {
	for _, task := range e.TasksOf(pod.UID) {
		lines = append(lines, e.Logs(task, container)...)
	}
	return lines
}

// WaitLog returns the container's first line that contains the text.
func (e Env) WaitLog(pod *corev1.Pod, container, text string) (line string) {
	e.T.Helper()
	e.Eventually(fmt.Sprintf("container %s of pod %s to log %q", container, pod.Name, text), func() bool {
		lines := e.ContainerLogs(pod, container)
		i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, text) })
		if i >= 0 {
			line = lines[i]
		}
		return i >= 0
	})
	return line
}

// Crash matches the log of a Go program that crashed or raced.
var Crash = regexp.MustCompile(`(?m)WARNING: DATA RACE|^panic: |^fatal error: |Observed a panic|panic serving`)

// KillAndReport ends the nodes, and fails the test if one crashed. If the test failed, it shows the pods, tasks and logs.
func (e Env) KillAndReport() {
	if e.T.Failed() {
		e.dumpState()
		if e.Registry != nil {
			e.dumpLogs()
		}
	}
	for _, node := range e.Nodes() {
		node.Kill()
		log, err := node.Log()
		if err != nil {
			e.T.Error(err)
		}
		if at := Crash.FindStringIndex(log); at != nil {
			e.T.Errorf("the node crashed or raced:\n%s", log[at[0]:min(len(log), at[0]+8<<10)])
		}
		if e.T.Failed() {
			e.T.Logf("end of %s:\n%s", node.LogPath(), log[max(0, len(log)-24<<10):])
		}
	}
}

func (e Env) dumpState() {
	out, _ := e.TryKubectl("", "describe", "pods")
	e.T.Logf("kubectl describe pods:\n%s", out[:min(len(out), 16<<10)])
	var lines []string
	for _, info := range e.AWS.Tasks() {
		lines = append(lines, fmt.Sprintf("%s v%d %s/%s %s %s", info.Group, info.Version, info.LastStatus, info.DesiredStatus, info.StopCode, info.StoppedReason))
	}
	e.T.Logf("%d tasks:\n%s", len(lines), strings.Join(lines[:min(len(lines), 50)], "\n"))
}

// dumpLogs shows how each container of the latest tasks ended, and its last lines.
func (e Env) dumpLogs() {
	tasks := e.AWS.Tasks()
	for _, task := range tasks[max(0, len(tasks)-8):] {
		for _, container := range task.Containers {
			status, lines := container.LastStatus, e.Logs(task, container.Name)
			if container.ExitCode != nil {
				status = fmt.Sprint("exit ", *container.ExitCode)
			}
			e.T.Logf("%s, container %s: %s %s\n%s", task.Group, container.Name, status, container.Reason, strings.Join(lines[max(0, len(lines)-20):], "\n"))
		}
	}
}
