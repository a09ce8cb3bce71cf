//go:build linux

package e2e

import (
	"bufio"
	"io"
	"strings"
	"testing"
)

// kubectl takes a call that just ends for a success, so every rollout depends on this.
func TestAStoppingNodeTellsEveryCallWhy(t *testing.T) {
	const why = "the node is stopping"
	e := start(t, options{real: true})
	e.apply(`
apiVersion: v1
kind: Pod
metadata: {name: box}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: app, image: "busybox:1.36", command: [sh, -c, "echo begun; exec sleep 1000"]}]`)
	e.waitPod("box", ready)
	e.waitExec()

	var checks []func()
	for i := range 6 {
		_, rest := e.followLogs("box", "app")
		s := streamer{e, i%2 == 0}
		cmd := s.command("exec", "box", "--", "sh", "-c", "echo begun; sleep 1000")
		stdout, err := cmd.StdoutPipe()
		must(t, err)
		cmd.Stderr = cmd.Stdout
		s.background(cmd)
		output := bufio.NewReader(stdout)
		_, err = output.ReadString('\n')
		must(t, err)
		checks = append(checks, func() {
			if got := rest(); !strings.Contains(got, "the log is cut short: "+why) {
				t.Errorf("logs -f ended with %q", got)
			}
			got, _ := io.ReadAll(output)
			if err := cmd.Wait(); err == nil || !strings.Contains(string(got), why) {
				t.Errorf("exec, with WebSockets %t, ended with %q and %v", s.webSockets, got, err)
			}
		})
	}
	must(t, e.node.Stop())
	for _, check := range checks {
		check()
	}
}
