package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

const (
	subPathConfig = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: conf}, data: {a: "mine\n", hosts: "127.0.0.1 localhost mine.test\n"}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {password: sesame}}
`
	subPathVolumes = `volumes: [{name: work, emptyDir: {}}, {name: out, emptyDir: {}}, {name: login, secret: {secretName: login, defaultMode: 0400}},
  {name: conf, configMap: {name: conf, items: [{key: a, path: a}, {key: a, path: d/b}, {key: hosts, path: hosts}]}}]`
	hardened = `securityContext: {readOnlyRootFilesystem: true, runAsUser: 1001, capabilities: {drop: [ALL]}}`
)

// scriptedContainer is a container whose script stops at the first command that fails. In it, "no" runs a command that must fail.
func scriptedContainer(name, script, mounts string, fields ...string) string {
	script = `no() { if (eval "$1") 2>/dev/null; then echo "allowed: $1"; exit 1; fi; }; ` + script
	return fmt.Sprintf(`{name: %s, image: "busybox:1.36", command: [sh, -exc, %q], volumeMounts: [%s], %s}`, name, script, mounts, strings.Join(fields, ", "))
}

// filledBy is an init container with the whole of the volume "work".
func filledBy(script string, fields ...string) string {
	return "initContainers: [" + scriptedContainer("fill", script, "{name: work, mountPath: /work}", fields...) + "], "
}

func apps(containers ...string) string { return "containers: [" + strings.Join(containers, ", ") + "]" }

// mentions reports whether one of the pod's Events has the text.
func (e *env) mentions(pod *corev1.Pod, text string) bool {
	return slices.ContainsFunc(e.events(pod), func(event corev1.Event) bool { return strings.Contains(event.Message, text) })
}

func TestSubPathsAreRealFilesAndFolders(t *testing.T) {
	e := start(t, options{real: true})
	pods := map[string]string{
		"file-from-init": filledBy(`test -z "$(ls -A /work)"; echo port=80 > /work/app.conf`) + apps(scriptedContainer("main",
			`grep -x port=80 /etc/app.conf; test ! -L /etc/app.conf; echo more >> /etc/app.conf; test -d /unmade; touch /unmade/f`,
			`{name: work, mountPath: /etc/app.conf, subPath: app.conf}, {name: work, mountPath: /unmade, subPath: un/made}`)),

		"working-dir": filledBy(`mkdir /work/repo; echo data > /work/repo/input`) + apps(scriptedContainer("main",
			`test "$(readlink /proc/self/cwd)" = /src/deep; grep data ../input; touch output /src/deep/output`,
			`{name: work, mountPath: /src, subPath: repo}`, `workingDir: /src/deep`)),

		"copy-and-walk": "initContainers: [" + scriptedContainer("seed", `cp -a /seed/. /out/`, `{name: conf, mountPath: /seed/a, subPath: a}, {name: out, mountPath: /out}`) + "], " + apps(
			scriptedContainer("reader", `grep mine /out/a`, `{name: out, mountPath: /out}`),
			scriptedContainer("main", `find /init.d -type f | grep a.sql; find /dir -name b | grep .; tar c /dir | tar t | grep dir/b
				test "$(realpath /init.d/a.sql)" = /init.d/a.sql; test -e /dir/../etc/passwd`,
				`{name: conf, mountPath: /init.d/a.sql, subPath: a}, {name: conf, mountPath: /dir, subPath: d}`)),

		"attributes": "securityContext: {fsGroup: 2000}, " + filledBy(`mkdir -p /work/attributes/d; cd /work/attributes; echo x > d/f; ln d/f hard; ln -s d/f soft; mkfifo pipe
			chmod 600 d/f; touch -d @1000000000 d/f; chmod 2750 d`, `securityContext: {runAsUser: 1001}`) + apps(scriptedContainer("main",
			`test "$(stat -c '%u:%g %a %h %Y' /data/d/f)" = '1001:2000 600 2 1000000000'; test "$(stat -c '%u:%g %a' /data/d)" = '1001:2000 2750'
			test -p /data/pipe; test "$(readlink /data/soft)" = d/f; test ! -L /data; echo y >> /data/hard; grep y /data/d/f
			test "$(grep -c '^Cap...:.0*$' /proc/self/status)" = 5`,
			`{name: work, mountPath: /data, subPathExpr: $(POD)}`,
			`env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}], securityContext: {runAsUser: 1001, capabilities: {drop: [ALL]}}`)),

		"over-private-file": filledBy(`echo stock > /work/app.ini`) + apps(scriptedContainer("main", `grep mine /conf/app.ini; no 'echo >> /conf/app.ini'; no 'chmod 777 /etc'`,
			`{name: work, mountPath: /conf}, {name: conf, mountPath: /conf/app.ini, subPath: a}`, hardened)),

		"secret": "securityContext: {fsGroup: 2000}, " + apps(scriptedContainer("main",
			`test "$(stat -c '%u:%g %a' /etc/password)" = '0:2000 440'; grep -q ses /etc/password`,
			`{name: login, mountPath: /etc/password, subPath: password}`, `securityContext: {runAsUser: 1001, capabilities: {drop: [ALL]}}`)),

		"root-without-capabilities": apps(scriptedContainer("main", `grep mine /etc/a; test "$(grep -c '^Cap...:.0*$' /proc/self/status)" = 5`,
			`{name: conf, mountPath: /etc/a, subPath: a}`, `securityContext: {runAsUser: 0, capabilities: {drop: [ALL]}}`)),

		"pipe": filledBy(`mkfifo /work/pipe`) + apps(scriptedContainer("main", `test -p /pipe`,
			`{name: work, mountPath: /pipe, subPath: pipe, readOnly: true}`, `securityContext: {runAsUser: 1001}`)),

		"over-hosts": apps(scriptedContainer("main", `grep mine.test /etc/hosts`, `{name: conf, mountPath: /etc/hosts, subPath: hosts}`)),

		"into-volumes": filledBy(`mkdir -p /work/logs-dir /work/conf/sub; echo old > /work/logs-dir/log; echo hidden > /work/conf/sub/f; echo kept > /work/conf/f`, hardened) + apps(scriptedContainer("main",
			`echo new >> /logs/log; grep old /logs/log; grep mine /conf/my.cnf; grep kept /conf/f; test ! -e /conf/sub/f; touch /tmp/f; grep ' / .* ro[, ]' /proc/self/mountinfo`,
			`{name: work, mountPath: /logs, subPath: logs-dir}, {name: work, mountPath: /conf, subPath: conf}, {name: work, mountPath: /tmp, subPath: tmp},
			{name: conf, mountPath: /conf/my.cnf, subPath: a}, {name: out, mountPath: /conf/sub}`, hardened)),
	}
	manifests := subPathConfig
	for name, spec := range pods {
		manifests += podWithSpec(name, "restartPolicy: Never, "+subPathVolumes+", "+spec)
	}
	e.apply(manifests)
	for name := range pods {
		e.finalLogs(name, "main")
		expect(t, name+" is said to differ", e.mentions(e.pod(name), "subPath"), false)
	}
}

func TestSubPathsThatDifferAreNamed(t *testing.T) {
	e := start(t, options{real: true})
	const db = `{name: work, mountPath: /data, subPath: db}`
	pod := func(name, spec string) string {
		return podWithSpec(name, "restartPolicy: Never, "+subPathVolumes+", "+spec)
	}
	e.apply(subPathConfig +
		pod("shared", filledBy(`echo hello > /work/db`)+apps(
			scriptedContainer("main", `grep hello /data; echo bye >> /data`, db),
			scriptedContainer("other", `until grep bye /data; do sleep 0.1; done`, db))) +
		pod("escapes", filledBy(`ln -s /etc /work/db`)+apps(scriptedContainer("main", `test -f /etc/passwd`, db))) +
		pod("unmade", filledBy(`true`)+apps(scriptedContainer("main", `test -d /data; no 'touch /data/f'`, `{name: work, mountPath: /data, subPath: un/made, readOnly: true}`))) +
		pod("handed-over", "initContainers: ["+scriptedContainer("fill", `mkdir -m 700 /work/db; touch /work/db/f`, `{name: work, mountPath: /work}`)+", "+
			scriptedContainer("own", `chown -R 1001 /data/.`, db)+"], "+apps(scriptedContainer("main", `echo x >> /data/f`, db, `securityContext: {runAsUser: 1001}`))) +
		pod("over-shared-file", filledBy(`echo stock > /work/app.ini`)+apps(
			scriptedContainer("main", `true`, `{name: work, mountPath: /conf}, {name: conf, mountPath: /conf/app.ini, subPath: a}`),
			scriptedContainer("other", `sleep 1000`, `{name: work, mountPath: /conf}`))))

	for name, text := range map[string]string{"shared": "is a symbolic link", "handed-over": "chown -R", "escapes": "could not be copied", "over-shared-file": "emptyDir that other mounts share"} {
		pod := e.waitPod(name, exists)
		e.eventually("an Event of "+name, func() bool { return e.mentions(pod, text) })
	}
	for _, name := range []string{"shared", "escapes", "unmade", "handed-over"} {
		e.finalLogs(name, "main")
	}
	e.waitPod("over-shared-file", heldWith("CreateContainerError", "/conf/app.ini", "choose another mountPath"))
}

// onReadOnlyRoot is a pod whose subPaths must be written to a root that is to be read-only.
func onReadOnlyRoot(name, script, security string) string {
	return podWithSpec(name, "restartPolicy: Never, "+subPathVolumes+", "+filledBy(`echo port=80 > /work/state; chmod 666 /work/state`)+
		apps(scriptedContainer("main", `grep mine /etc/app.conf; echo more >> /etc/state; `+script,
			`{name: conf, mountPath: /etc/app.conf, subPath: a}, {name: work, mountPath: /etc/state, subPath: state}`, security)))
}

func TestSubPathOnReadOnlyRoot(t *testing.T) {
	e := start(t, options{real: true})
	const script = `no 'echo x >> /etc/app.conf'; no 'rm /etc/app.conf'; no 'touch /tmp/new'; no 'env | grep FARGATE_'`
	e.apply(subPathConfig + onReadOnlyRoot("user", script, hardened) + onReadOnlyRoot("root", script, `securityContext: {readOnlyRootFilesystem: true}`) +
		podWithSpec("linked", "restartPolicy: Never, "+subPathVolumes+", "+filledBy(`ln -s /etc /work/db`)+apps(scriptedContainer("main",
			`no 'touch /etc/new'`, `{name: work, mountPath: /data, subPath: db}`, `securityContext: {readOnlyRootFilesystem: true}`))))
	for _, name := range []string{"user", "root", "linked"} {
		e.finalLogs(name, "main")
		e.eventually("the notice of "+name, func() bool { return e.mentions(e.pod(name), "does not prevent chmod") })
	}
}

func TestReadOnlyRootWithoutLandlock(t *testing.T) {
	e := start(t, options{real: true, aws: localaws.Config{Readings: localaws.Readings{NoLandlock: true}}})
	pod := func(name, allow string) string {
		return strings.Replace(onReadOnlyRoot(name, `touch /tmp/new`, hardened), "metadata: {",
			fmt.Sprintf("metadata: {annotations: {fargate-kubelet.io/allow-writable-root: %q}, ", allow), 1)
	}
	waits := func(name string) {
		e.waitPod(name, heldWith("CreateContainerError", "Landlock", "allow-writable-root"))
	}
	runsWritable := func(name string) {
		e.finalLogs(name, "main")
		e.waitEvent(e.pod(name), "WritableRoot")
	}
	e.apply(subPathConfig + pod("unset", "") + pod("allowed", "true") +
		podWithSpec("volumes-only", "restartPolicy: Never, "+subPathVolumes+", "+filledBy(`mkdir /work/conf`)+apps(scriptedContainer("main",
			`grep mine /conf/a; no 'touch /tmp/new'`, `{name: work, mountPath: /conf, subPath: conf}, {name: conf, mountPath: /conf/a, subPath: a}`,
			`securityContext: {readOnlyRootFilesystem: true}`))))
	waits("unset")
	runsWritable("allowed")
	e.finalLogs("volumes-only", "main")

	e.restartNode("--allow-writable-root")
	e.apply(pod("by-flag", "") + pod("forbidden", "false"))
	runsWritable("by-flag")
	waits("forbidden")
}

func TestMemoryVolumesAndCopiesAcrossRestarts(t *testing.T) {
	e := start(t, options{real: true})
	e.apply(subPathConfig + podWithSpec("memory", `restartPolicy: OnFailure, securityContext: {fsGroup: 2000},
  volumes: [{name: small, emptyDir: {medium: Memory, sizeLimit: 2Mi}}, {name: shm, emptyDir: {medium: Memory}}, {name: conf, configMap: {name: conf}}], `+
		apps(scriptedContainer("main", `if [ -e /small/ran ]; then grep fixed /etc/app.conf; exit; fi
			test "$(stat -f -c %T /small) $(stat -c '%a %g' /small)" = 'tmpfs 3777 2000'
			no 'head -c 3000000 /dev/zero > /small/big'; rm /small/big
			df -m /dev/shm | grep ' 100 '; echo '#!/bin/true' > /small/ran; chmod +x /small/ran; /small/ran
			echo waiting for the edit; until grep fixed /conf/a; do sleep 0.2; done; grep mine /etc/app.conf || exit 0; exit 7`,
			`{name: small, mountPath: /small}, {name: shm, mountPath: /dev/shm}, {name: conf, mountPath: /conf}, {name: conf, mountPath: /etc/app.conf, subPath: a}`,
			hardened, `resources: {limits: {memory: 100Mi}}`))))
	e.waitLog(e.waitPod("memory", ready), "main", "waiting for the edit")
	e.kubectl("patch", "configmap", "conf", "-p", `{"data":{"a":"fixed"}}`)
	e.finalLogs("memory", "main")
	pod := e.pod("memory")
	expect(t, "restarts and tasks", [2]int{int(pod.Status.ContainerStatuses[0].RestartCount), len(e.tasks(pod))}, [2]int{1, 1})
	expect(t, "a volume is said to be on disk", e.mentions(pod, "disk"), false)
}
