package pod

import (
	"strings"
	"testing"
)

func TestAnInitContainerNeverRestartsAfterPassing(t *testing.T) {
	for _, codes := range []string{"{operator: In, values: [0, 42]}", "{operator: NotIn, values: [1]}"} {
		restart := Read(podOf(t, "initContainers: [{restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: "+codes+"}]}]")).Containers[0].Restart
		if restart.Restarts(0, false) || restart.Restarts(1, false) || !restart.Restarts(42, false) {
			t.Errorf("%s gave %+v, which must restart after 42, and not after 0 or 1", codes, restart)
		}
	}
}

func TestANewTaskForEachRestartCannotServeAContainersOwnPolicy(t *testing.T) {
	for spec, refused := range map[string]bool{
		"restartPolicy: Always, containers: [{restartPolicy: Never}]":                                           true,
		"restartPolicy: Never, containers: [{restartPolicy: Never, restartPolicyRules: [{action: Restart}]}]":   true,
		"restartPolicy: Never, containers: [{restartPolicy: Never}], initContainers: [{restartPolicy: Always}]": false,
	} {
		pod := podOf(t, spec)
		if problem := Parse(pod, wrapping).Problem; problem != nil {
			t.Errorf("%s is refused without the annotation: %s", spec, problem.Message)
		}
		pod.Annotations = map[string]string{restartAnnotation: "new-task"}
		problem := Parse(pod, wrapping).Problem
		if (problem != nil) != refused || (refused && !strings.Contains(problem.Message, "remove the annotation")) {
			t.Errorf("%s: got %+v, want refused %t", spec, problem, refused)
		}
	}
}
