//go:build apps

package apps

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
)

// webProcess is a process's folder in the sandbox's /proc, which shows none of the host's.
type webProcess string

// status returns the words of a line of the process's status, or none once it has gone.
func (p webProcess) status(key string) []string {
	text, _ := os.ReadFile(filepath.Join(string(p), "status"))
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, key+":"); ok {
			return strings.Fields(value)
		}
	}
	return nil
}

func (p webProcess) running() bool {
	state := p.status("State")
	return len(state) > 0 && state[0] != "Z"
}

// program returns the main process of the pod's container, and its children.
func (s *shop) program(pod *corev1.Pod) (main webProcess, children []webProcess) {
	s.T.Helper()
	folders, _ := filepath.Glob("/proc/[0-9]*")
	for _, folder := range folders {
		written, _ := os.ReadFile(filepath.Join(folder, "root/tmp", pod.Name+".pid"))
		if ids := webProcess(folder).status("NSpid"); len(ids) > 1 && ids[len(ids)-1]+"\n" == string(written) {
			main = webProcess(folder)
		}
	}
	if main == "" {
		s.T.Fatalf("the program of pod %s is not running", pod.Name)
	}
	for _, folder := range folders {
		if slices.Contains(webProcess(folder).status("PPid"), filepath.Base(string(main))) {
			children = append(children, webProcess(folder))
		}
	}
	return main, children
}

// killProgram needs no node. It returns once the program's children have gone too, as they do when a container's PID 1 dies.
func (s *shop) killProgram(pod *corev1.Pod) {
	s.T.Helper()
	main, children := s.program(pod)
	id, err := strconv.Atoi(filepath.Base(string(main)))
	must(s.T, err)
	must(s.T, syscall.Kill(id, syscall.SIGKILL))
	s.Eventually("the processes of pod "+pod.Name+" to end", func() bool {
		return !main.running() && !slices.ContainsFunc(children, webProcess.running)
	})
}

func (s *shop) checkHardened(pod *corev1.Pod) {
	s.T.Helper()
	main, _ := s.program(pod)
	for key, want := range map[string]string{"Uid": "[1001 1001 1001 1001]", "Gid": "[1001 1001 1001 1001]", "CapPrm": "[0000000000000000]", "NoNewPrivs": "[1]"} {
		if got := fmt.Sprint(main.status(key)); got != want {
			s.T.Errorf("the program of pod %s has %s %s, want %s", pod.Name, key, got, want)
		}
	}
	if out, _ := s.TryKubectl("", "exec", pod.Name, "--", "touch", "/home/app/file"); !strings.Contains(out, "touch: cannot touch") {
		s.T.Errorf("pod %s was not kept from writing to its root: %s", pod.Name, out)
	}
}
