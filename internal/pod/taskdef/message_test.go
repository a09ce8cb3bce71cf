package taskdef

import (
	"fmt"
	"strings"
	"testing"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

func TestAVolumeForTektonsTerminationMessage(t *testing.T) {
	const (
		step  = "name: step, command: [a], terminationMessagePath: /tekton/termination, "
		creds = "volumeMounts: [{name: m, mountPath: /tekton/creds}], "
		given = "/.fargate-volumes/step_message /tekton /tekton/creds"
	)
	for _, tc := range []struct {
		fields string
		opts   podmodel.Options
		want   string
	}{
		{step + creds, wrapping, given},
		{step + creds + "securityContext: {runAsUser: 7, readOnlyRootFilesystem: true}", wrapping, given},
		{step + creds + "securityContext: {runAsUser: 7}", wrapping, "tmpfs"},
		{step + creds, podmodel.Options{}, "tmpfs"},
		{step + "volumeMounts: [{name: m, mountPath: /tekton}]", wrapping, "tmpfs"},
		{creds + "command: [a], terminationMessagePath: /var/message", wrapping, "tmpfs"},
	} {
		pod := podOf(t, "volumes: [{name: m, emptyDir: {medium: Memory}}], containers: [{"+tc.fields+"}]")
		var got []string
		for _, c := range build(t, Input{Pod: pod}, tc.opts).Definition.ContainerDefinitions {
			for _, mount := range c.MountPoints {
				if *mount.SourceVolume != launcherVolume && *c.Name != "fargate_agent" {
					got = append(got, *mount.ContainerPath)
				}
			}
			if c.LinuxParameters != nil && len(c.LinuxParameters.Tmpfs) > 0 {
				got = append(got, "tmpfs")
			}
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%s: got %q, want %q", tc.fields, got, tc.want)
		}
		if notices := podmodel.Parse(pod, tc.opts).Notices; tc.want == given && strings.Contains(fmt.Sprint(notices), "terminationMessagePath") {
			t.Errorf("%s: got the notices %q", tc.fields, notices)
		}
	}
}
