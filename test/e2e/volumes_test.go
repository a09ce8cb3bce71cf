package e2e

import (
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
)

func TestVolumeFilesModesAndUpdates(t *testing.T) {
	e := start(t, options{real: true, flags: []string{eventsOnly}})
	e.apply(`
{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {a: one, b: two, gone: soon}, binaryData: {bin: AAEC}}
---
{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: first}}
---
apiVersion: v1
kind: Pod
metadata: {name: files}
spec:
  securityContext: {runAsUser: 1000, runAsGroup: 3000, fsGroup: 2000}
  volumes:
    - {name: whole, configMap: {name: app}}
    - {name: items, configMap: {name: app, items: [{key: a, path: deep/er/a, mode: 0550}]}}
    - {name: key, secret: {secretName: key, defaultMode: 0400}}
    - {name: later, secret: {secretName: later, optional: true}}
    - {name: scratch, emptyDir: {}}
    - name: joined
      projected:
        sources:
          - configMap: {name: app, items: [{key: b, path: b}]}
          - secret: {name: key}
          - downwardAPI: {items: [{path: cpu, resourceFieldRef: {containerName: main, resource: requests.cpu, divisor: 1m}}]}
  containers:
    - name: main
      image: busybox:1.36
      resources: {requests: {cpu: 100m}}
      env: [{name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
      volumeMounts:
        - {name: whole, mountPath: /whole}
        - {name: whole, mountPath: /etc/app/b.conf, subPath: b}
        - {name: items, mountPath: /items}
        - {name: key, mountPath: /whole/key}
        - {name: later, mountPath: /later}
        - {name: joined, mountPath: /joined}
        - {name: scratch, mountPath: /scratch}
        - {name: scratch, mountPath: /mine, subPathExpr: pods/$(POD)}
      command:
        - sh
        - -c
        - |
          echo id $(id -u) $(id -g) $(id -G | tr ' ' '\n' | sort)
          echo whole $(ls /whole) $(wc -c < /whole/bin)
          echo items $(ls /items) $(cat /items/deep/er/a)
          echo modes $(stat -L -c %a:%g /whole/a /items/deep/er/a /whole/key/key)
          echo subPath $(cat /etc/app/b.conf)
          echo joined $(cat /joined/b /joined/key /joined/cpu)
          touch /whole/new 2>/dev/null || echo read-only
          echo x > /mine/f; echo scratch $(stat -c %u:%g /scratch/pods/files/f)
          while :; do
            now="now $(cat /whole/a) $(cat /whole/key/key) [$(cat /whole/gone /later/k 2>/dev/null)]"
            [ "$now" = "$last" ] || echo "$now"
            last=$now; sleep 0.2
          done
---
apiVersion: v1
kind: Pod
metadata: {name: downward-volume-updates}
spec:
  restartPolicy: Never
  volumes:
    - name: self
      downwardAPI:
        items:
          - {path: name, fieldRef: {fieldPath: metadata.name}}
          - {path: go, fieldRef: {fieldPath: "metadata.annotations['example.com/go']"}}
  containers:
    - name: main
      image: busybox:1.36
      command:
        - sh
        - -c
        - |
          echo "waiting as $(cat /self/name)"
          until [ -s /self/go ]; do sleep 1; done
          echo "released: $(cat /self/go)"
      volumeMounts: [{name: self, mountPath: /self}]
`)
	pod := e.waitPod("files", ready)
	e.waitLog(pod, "main", "now ")
	expect(t, "the files", e.logs(pod, "main"), []string{
		"id 1000 3000 2000 3000", "whole a b bin gone key 3", "items deep one", "modes 644:2000 550:2000 440:2000",
		"subPath two", "joined twofirst100", "read-only", "scratch 1000:2000", "now one first [soon]",
	})
	e.kubectl("patch", "configmap", "app", "-p", `{"data":{"a":"uno","gone":null}}`)
	e.waitLog(pod, "main", "now uno first []")
	e.kubectl("create", "secret", "generic", "later", "--from-literal=k=here")
	e.waitLog(pod, "main", "now uno first [here]")

	// A running pod keeps the files of an object that goes, and its other volumes stay current.
	e.kubectl("delete", "configmap", "app")
	e.waitEvent(pod, "FailedMount")
	e.kubectl("patch", "secret", "key", "-p", `{"stringData":{"key":"second"}}`)
	e.waitLog(pod, "main", "now uno second [here]")
	expect(t, "the pod", e.columns("files"), "1/1 Running 0")

	const downward = "downward-volume-updates"
	e.waitLog(e.waitPod(downward, ready), "main", "waiting as")
	e.kubectl("annotate", "pod", downward, "example.com/go=now")
	expect(t, "the log", e.finalLogs(downward, "main"), []string{"waiting as " + downward, "released: now"})
	expect(t, "the pod", e.columns(downward), "0/1 Completed 0")
}

func TestEmptyDirsAndClaimsAreShared(t *testing.T) {
	e := start(t, options{real: true})
	t.Cleanup(func() { _, _ = e.tryKubectl("", "delete", "pv", e.namespace, "--wait=false") })
	onClaim := func(name, mount, script string) string {
		return podWithSpec(name, fmt.Sprintf(`restartPolicy: Never, volumes: [{name: efs, persistentVolumeClaim: {claimName: shared}}],
  containers: [{name: main, image: "busybox:1.36", command: [sh, -c, %q], volumeMounts: [{name: efs, mountPath: /efs, %s}]}]`, script, mount))
	}
	e.apply(fmt.Sprintf(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: %s}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  claimRef: {namespace: %[1]s, name: shared}
  csi: {driver: efs.csi.aws.com, volumeHandle: fs-0123456789abcdef0}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: shared}
spec: {accessModes: [ReadWriteMany], storageClassName: "", volumeName: %[1]s, resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: init-shares-emptydir}
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 1234}
  volumes: [{name: scratch, emptyDir: {}}]
  initContainers:
    - name: first
      image: busybox:1.36
      command: [sh, -c, 'sleep 2; echo one >> /scratch/order']
      resources: {requests: {cpu: 100m, memory: 32Mi}}
      volumeMounts: [{name: scratch, mountPath: /scratch}]
    - name: second
      image: busybox:1.36
      command: [sh, -c, 'echo two >> /scratch/order']
      volumeMounts: [{name: scratch, mountPath: /scratch}]
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, 'echo three >> /data/order && cat /data/order']
      volumeMounts: [{name: scratch, mountPath: /data}]
`, e.namespace) +
		onClaim("writer", "subPath: new/folder", "echo hello > /efs/next && mv /efs/next /efs/note") +
		onClaim("reader", "readOnly: true", "until cat /efs/new/folder/note 2>/dev/null; do sleep 0.2; done; touch /efs/x 2>/dev/null || echo read-only"))

	const name = "init-shares-emptydir"
	expect(t, "the log", e.finalLogs(name, "main"), []string{"one", "two", "three"})
	initializing := func(p *corev1.Pod) bool {
		return slices.ContainsFunc(p.Status.InitContainerStatuses, func(s corev1.ContainerStatus) bool {
			return s.State.Terminated == nil || s.State.Terminated.Reason != "Completed"
		})
	}
	expect(t, "init containers", len(e.pod(name).Status.InitContainerStatuses), 2)
	expect(t, "one is not Completed", initializing(e.pod(name)), false)
	e.never(name, "past its init containers too soon", func(p *corev1.Pod) bool {
		return initializing(p) && (p.Status.Phase != corev1.PodPending || conditionOf(p, corev1.PodInitialized) == "True")
	})
	e.finalLogs("writer", "main")
	expect(t, "the reader's log", e.finalLogs("reader", "main"), []string{"hello", "read-only"})
}

func TestAnImagesVolumeLeavesNoFileInThePods(t *testing.T) {
	e := start(t, options{real: true})
	must(t, e.Registry.Add("app:1", registry.Image{Base: "busybox:1.36", Volumes: []string{"/data"},
		Files: map[string]registry.File{"/data/key": {Data: []byte("image")}, "/data/old/file": {Data: []byte("image")}}}))
	e.kubectl("create", "configmap", "settings", "--from-literal=key=value")
	pod := func(name, volume, script string) string {
		return podWithSpec(name, `restartPolicy: Never, volumes: [{name: v, `+volume+`}],
  containers: [{name: main, image: 'app:1', command: [sh, -c, '`+script+`'], volumeMounts: [{name: v, mountPath: /data}]}]`)
	}
	e.apply(pod("scratch", "emptyDir: {}", "touch /data/new && ls /data") + pod("settings", "configMap: {name: settings}", "ls /data; cat /data/key"))
	expect(t, "the emptyDir", e.finalLogs("scratch", "main"), []string{"new"})
	expect(t, "the ConfigMap", e.finalLogs("settings", "main"), []string{"key", "value"})
}
