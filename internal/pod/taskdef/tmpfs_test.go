package taskdef

import (
	"fmt"
	"strings"
	"testing"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

func TestMemoryVolumes(t *testing.T) {
	const mounted = `volumeMounts: [{name: m, mountPath: /m}]`
	for _, tc := range []struct{ volume, spec, want string }{
		{"sizeLimit: 1500Ki", inContainer(mounted), "/m 2 [exec mode=1777]"},
		{"", inContainer(mounted), "/m 512 [exec mode=1777]"},
		{"sizeLimit: 300Gi", inContainer(mounted + ", resources: {limits: {memory: 100Mi}}"), "/m 100 [exec mode=1777]"},
		{"", "containers: [{" + mounted + ", resources: {limits: {memory: 100Mi}}}, {}]", "/m 100 [exec mode=1777]"},
		{"sizeLimit: 0", inContainer(mounted), "/m 512 [exec mode=1777]"},
		{"sizeLimit: 2Gi", inContainer(mounted), "disk"},
		{"sizeLimit: 2Gi", inContainer(mounted + ", resources: {requests: {memory: 2Gi}}"), "/m 2048 [exec mode=1777]"},
		{"", "resources: {limits: {memory: 300Mi}}, " + inContainer(mounted), "/m 300 [exec mode=1777]"},
		{"mode: 0700", "securityContext: {fsGroup: 7}, " + inContainer(`volumeMounts: [{name: m, mountPath: /m, readOnly: true}]`), "/m 512 [exec gid=7 mode=2770 ro]"},
		{"", "containers: [{" + mounted + "}, {" + mounted + "}]", "disk disk"},
		{"", inContainer(`volumeMounts: [{name: m, mountPath: /m}, {name: d, mountPath: /m/d}]`), "disk"},
		{"", inContainer(`volumeMounts: [{name: m, mountPath: /d/m}, {name: d, mountPath: /d}]`), "disk"},
	} {
		for _, opts := range []podmodel.Options{wrapping, {}} {
			pod := podOf(t, "volumes: [{name: d, emptyDir: {}}, {name: m, emptyDir: {medium: Memory, "+tc.volume+"}}], "+tc.spec)
			var got []string
			for _, c := range build(t, Input{Pod: pod}, opts).Definition.ContainerDefinitions {
				for _, mount := range c.MountPoints {
					if *mount.SourceVolume == "m" && !strings.HasPrefix(*c.Name, "fargate_") {
						got = append(got, "disk")
					}
				}
				if c.LinuxParameters != nil {
					for _, tmpfs := range c.LinuxParameters.Tmpfs {
						got = append(got, fmt.Sprint(*tmpfs.ContainerPath, " ", tmpfs.Size, " ", tmpfs.MountOptions))
					}
				}
			}
			notices := podmodel.Parse(pod, opts).Notices
			if strings.Join(got, " ") != tc.want || strings.Contains(fmt.Sprint(notices), "emptyDir.medium") != strings.Contains(tc.want, "disk") {
				t.Errorf("%s %s: got %q with the notices %q, want %q", tc.volume, tc.spec, got, notices, tc.want)
			}
		}
	}
}

func TestOldPlatformGetsNothingThatItLacks(t *testing.T) {
	for _, opts := range []podmodel.Options{wrapping, {}} {
		opts.PlatformVersion = "1.3.0"
		pod := podOf(t, "volumes: [{name: m, emptyDir: {medium: Memory}}], "+inContainer(`volumeMounts: [{name: m, mountPath: /m}]`))
		for _, c := range build(t, Input{Pod: pod}, opts).Definition.ContainerDefinitions {
			if len(c.SystemControls) > 0 || c.LinuxParameters != nil || len(c.MountPoints) == 0 {
				t.Errorf("got %s", canonical(c))
			}
		}
	}
}
