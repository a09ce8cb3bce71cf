package payload

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

const someVolumes = `volumes: [{name: tmp, emptyDir: {}}, {name: conf, configMap: {name: conf}}, {name: host, hostPath: {path: /}},
	{name: data, persistentVolumeClaim: {claimName: data-0}}, {name: unused, secret: {secretName: absent}}]`

func TestMounts(t *testing.T) {
	type volume struct {
		Name, Claim string
		Prepared    bool
	}
	type mount struct {
		Volume, Path string
		ReadOnly     bool
	}
	tmp, conf := volume{Name: "tmp", Prepared: true}, volume{Name: "conf", Prepared: true}
	for _, tc := range []struct {
		name, given string
		volumes     []volume
		mounts      []mount
		symlinks    []channel.Symlink
		dirs        []string
	}{
		{
			name: "whole volumes, nested", given: `{name: tmp, mountPath: /etc/app/x/y}, {name: conf, mountPath: etc/app/}, {name: data, mountPath: /etc/app2}`,
			volumes: []volume{tmp, conf, {Name: "data", Claim: "data-0"}},
			mounts:  []mount{{"conf", "/etc/app", true}, {"tmp", "/etc/app/x/y", false}, {"data", "/etc/app2", false}},
			dirs:    []string{"conf/x/y"},
		},
		{
			name: "separate subPaths", given: `{name: tmp, mountPath: /a, subPath: run2}, {name: tmp, mountPath: /b, subPath: run}, {name: tmp, mountPath: /c, subPath: run/, readOnly: true}`,
			volumes: []volume{{Name: "tmp_part0", Prepared: true}, {Name: "tmp_part1", Prepared: true}},
			mounts:  []mount{{"tmp_part1", "/a", false}, {"tmp_part0", "/b", false}, {"tmp_part0", "/c", true}},
		},
		{
			name: "overlapping subPaths", given: `{name: tmp, mountPath: /a, subPath: x, readOnly: true}, {name: tmp, mountPath: /b, subPath: x/y}`,
			volumes:  []volume{tmp},
			mounts:   []mount{{"tmp", "/.fargate-volumes/tmp", false}},
			symlinks: []channel.Symlink{{Path: "/a", Target: "/.fargate-volumes/tmp/x"}, {Path: "/b", Target: "/.fargate-volumes/tmp/x/y", Within: "/.fargate-volumes/tmp"}},
			dirs:     []string{"tmp/x", "tmp/x/y"},
		},
		{
			name: "an expression and a single file", given: `{name: tmp, mountPath: /logs, subPathExpr: pods/$(POD)}, {name: conf, mountPath: /etc/a.conf, subPath: a}`,
			volumes: []volume{tmp, conf},
			mounts:  []mount{{"conf", "/.fargate-volumes/conf", true}, {"tmp", "/.fargate-volumes/tmp", false}},
			symlinks: []channel.Symlink{
				{Path: "/etc/a.conf", Target: "/.fargate-volumes/conf/a", Copy: &channel.Copy{Volume: "/.fargate-volumes/conf"}},
				{Path: "/logs", Target: "/.fargate-volumes/tmp/pods/web-0", Within: "/.fargate-volumes/tmp", Copy: &channel.Copy{Volume: "/.fargate-volumes/tmp", Move: true}},
			},
			dirs: []string{"tmp/pods/web-0"},
		},
		{
			name: "a mount below a symlink", given: `{name: data, mountPath: /site, subPath: www}, {name: tmp, mountPath: /site/cache}`,
			volumes:  []volume{tmp, {Name: "data", Claim: "data-0"}},
			mounts:   []mount{{"data", "/.fargate-volumes/data", false}, {"tmp", "/.fargate-volumes/data/www/cache", false}},
			symlinks: []channel.Symlink{{Path: "/site", Target: "/.fargate-volumes/data/www", Within: "/.fargate-volumes/data"}},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			pod := podOf(t, someVolumes+`, containers: [{command: [a], env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}], volumeMounts: [`+tc.given+`]}]`)
			m := podmodel.Read(pod)
			var volumes []volume
			for _, v := range m.Volumes {
				for _, name := range v.TaskNames() {
					volumes = append(volumes, volume{name, ptr.Deref(v.PersistentVolumeClaim, corev1.PersistentVolumeClaimVolumeSource{}).ClaimName, v.Prepared()})
				}
			}
			equal(t, tc.volumes, volumes)
			var mounts []mount
			for _, made := range m.Containers[0].TaskMounts() {
				mounts = append(mounts, mount(made))
			}
			equal(t, tc.mounts, mounts)
			equal(t, tc.symlinks, planOf(t, pod, sources).Containers[0].Symlinks)
			for _, asked := range m.Containers[0].Mounts {
				equal(t, slices.ContainsFunc(tc.symlinks, func(l channel.Symlink) bool { return l.Path == asked.MountPath }), asked.Placed())
			}
			var dirs []string
			for _, v := range filesOf(t, pod) {
				equal(t, v.Name != "conf", v.Scratch)
				for _, dir := range v.Dirs {
					dirs = append(dirs, v.Name+"/"+dir)
				}
			}
			equal(t, tc.dirs, dirs)
		})
	}
}

func filesOf(t *testing.T, pod *corev1.Pod) []channel.Volume {
	t.Helper()
	volumes, err := Files(parsed(pod, sources))
	if err != nil {
		t.Fatal(err)
	}
	return volumes
}

func podMounting(t *testing.T, security, volume string) *corev1.Pod {
	t.Helper()
	return podOf(t, `securityContext: {`+security+`}, volumes: [{name: v, `+volume+`}], containers: [{name: app, command: [a], volumeMounts: [{name: v, mountPath: /v}]}]`)
}

func TestFiles(t *testing.T) {
	const token = `projected: {sources: [{serviceAccountToken: {path: token, expirationSeconds: 3607}}]}`
	for _, tc := range []struct {
		security, volume string
		want             []string
	}{
		{``, `configMap: {name: conf}`, []string{"a 644 1", "b 644 \xff"}},
		{``, `configMap: {name: conf, defaultMode: 0400, items: [{key: a, path: ./x/y}, {key: a, path: z, mode: 0755, user: 4}]}`, []string{"x/y 400 1", "z 755 1 of 4"}},
		{``, `configMap: {name: absent, optional: true, items: [{key: a, path: a}]}`, nil},
		{``, `secret: {secretName: db, optional: true, defaultUser: 3, items: [{key: abs, path: p}, {key: absent, path: q}]}`, []string{"p 644 /hunter2 of 3"}},
		{`fsGroup: 7, runAsUser: 5`, `secret: {secretName: db, defaultMode: 0400, items: [{key: abs, path: p}]}`, []string{"p 440 /hunter2"}},
		{``, `downwardAPI: {items: [{path: l, fieldRef: {fieldPath: metadata.labels}}, {path: a, fieldRef: {fieldPath: metadata.annotations}},
			{path: go, fieldRef: {fieldPath: "metadata.annotations['example.com/go']"}},
			{path: m, resourceFieldRef: {containerName: app, resource: limits.memory, divisor: 1Mi}}]}`,
			[]string{`a 644 note="say \"hi\"\n"`, "go 644 ", "l 644 a=\"1\"\nb=\"2\"", "m 644 512"}},
		{``, `projected: {sources: [{configMap: {name: conf}}, {secret: {name: db, items: [{key: abs, path: b}]}}, {serviceAccountToken: {path: t}}]}`, []string{"a 644 1", "b 644 /hunter2", "t 644 "}},
		{``, token, []string{"token 644 jwt"}},
		{`runAsUser: 5`, token, []string{"token 600 jwt of 5"}},
		{`runAsUser: 5, fsGroup: 7`, token, []string{"token 640 jwt of 5"}},
		{`fsGroup: 7`, token, []string{"token 644 jwt"}},
	} {
		t.Run(tc.security+" "+tc.volume, func(t *testing.T) {
			pod := podMounting(t, tc.security, tc.volume)
			before := pod.DeepCopy()
			volume := filesOf(t, pod)[0]
			var got []string
			for _, f := range volume.Files {
				line := fmt.Sprintf("%s %o %s", f.Path, f.Mode, f.Data)
				if f.Owner != nil {
					line += fmt.Sprint(" of ", *f.Owner)
				}
				got = append(got, line)
			}
			equal(t, tc.want, got)
			equal(t, pod.Spec.SecurityContext.FSGroup, volume.Group)
			equal(t, before, pod)
		})
	}
}

func TestFileErrors(t *testing.T) {
	for volume, want := range map[string]string{
		`configMap: {name: absent}`:                           `configmap "absent" not found`,
		`projected: {sources: [{secret: {name: absent}}]}`:    `secret "absent" not found`,
		`configMap: {name: conf, items: [{key: k, path: p}]}`: "configmap references non-existent config key: k",
		`secret: {secretName: db, items: [{key: k}]}`:         "references non-existent secret key: k",
		`projected: {sources: [{clusterTrustBundle: {}}]}`:    "only configMap, secret, downwardAPI and serviceAccountToken can be projected on Fargate",
	} {
		_, err := Files(parsed(podMounting(t, "", volume), sources))
		equal(t, `MountVolume.SetUp failed for volume "v" : `+want, fmt.Sprint(err))
	}
}

func TestAnOlderLauncherIsToldOfEverySubPath(t *testing.T) {
	pod := podOf(t, `volumes: [{name: tmp, emptyDir: {}}],
		initContainers: [{name: fill, image: x, command: [a], volumeMounts: [{name: tmp, mountPath: /all}, {name: tmp, mountPath: /z, subPath: z}]}],
		containers: [{name: app, image: x, command: [a], volumeMounts: [{name: tmp, mountPath: /a, subPath: a, readOnly: true}]}]`)
	volume := filesOf(t, pod)[0]
	equal(t, []string{"z", "a"}, volume.Dirs)
	equal(t, 1, volume.LateDirs)
}
