package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// finalLogs waits for a run-once pod to succeed, and returns all that a container logged.
func (e *env) finalLogs(selector, container string) []string {
	e.t.Helper()
	pod := e.waitPod(selector, ended)
	if pod.Status.Phase != corev1.PodSucceeded {
		e.t.Fatalf("pod %s: %s", pod.Name, outcome(pod))
	}
	e.waitTask(pod, "STOPPED")
	return e.logs(pod, container)
}

// heldWith matches a Pending pod with a container that waits for a reason, and says each of the words.
func heldWith(reason string, words ...string) condition {
	return func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodPending && slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool {
			w := s.State.Waiting
			return w != nil && w.Reason == reason && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(w.Message, word) })
		})
	}
}

func TestEnvironmentIsResolvedAsOnAKubelet(t *testing.T) {
	e := start(t, options{real: true})
	e.apply(`
{apiVersion: v1, kind: Service, metadata: {name: my-db}, spec: {ports: [{name: sql, port: 5432}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {COLOUR: blue, RAW: $(COLOUR), BLANK: "", dotted.key: kept}}
---
{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {USER: ada, COLOUR: red}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: pod-ip-in-env
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      nodeSelector:
        type: virtual-kubelet
        kubernetes.io/role: agent
        beta.kubernetes.io/os: linux
      tolerations:
        - key: virtual-kubelet.io/provider
          operator: Exists
      containers:
        - name: main
          image: busybox:1.36
          command: [sh, -c, 'echo "$SELF at $ADDRESS, url $0"', '$(URL)']
          resources:
            requests: {cpu: "1", memory: 32Mi}
            limits: {cpu: "1", memory: 32Mi}
          env:
            - name: SELF
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: URL
              value: http://$(ADDRESS):8012
---
apiVersion: v1
kind: Pod
metadata: {name: all, labels: {tier: web}, annotations: {note: "it's $(COLOUR) & \"é\""}}
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: busybox:1.36
      command: [env]
      resources: {requests: {cpu: 100m}, limits: {memory: 64Mi}}
      envFrom:
        - configMapRef: {name: settings}
        - {prefix: S_, secretRef: {name: login}}
        - secretRef: {name: absent, optional: true}
      env:
        - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
        - {name: TIER, valueFrom: {fieldRef: {fieldPath: "metadata.labels['tier']"}}}
        - {name: NOTE, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['note']"}}}
        - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: ACCOUNT, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
        - {name: POD_IPS, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}
        - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        - {name: HOST_IPS, valueFrom: {fieldRef: {fieldPath: status.hostIPs}}}
        - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}}
        - {name: CPU, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}}
        - {name: CPU_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}}
        - {name: KEY, valueFrom: {configMapKeyRef: {name: settings, key: COLOUR}}}
        - {name: WHO, valueFrom: {secretKeyRef: {name: login, key: USER}}}
        - {name: UNSET, valueFrom: {secretKeyRef: {name: login, key: absent, optional: true}}}
        - {name: EMPTY, value: ""}
        - {name: ONCE, value: "$(RAW) $$(COLOUR) $(LATER) $(MY_DB_SERVICE_PORT)"}
        - {name: LATER, value: late}
`)
	line := e.finalLogs("job-name=pod-ip-in-env", "main")
	pod := e.waitPod("job-name=pod-ip-in-env", exists)
	expect(t, "the Job's log", line, []string{fmt.Sprintf("%s at %s, url http://%[2]s:8012", pod.Name, pod.Status.PodIP)})
	expect(t, "the Job", e.waitJobEnd("pod-ip-in-env"), "Complete CompletionsReached: 1 succeeded, 0 failed")

	got := map[string]string{}
	for _, line := range e.finalLogs("all", "main") {
		name, value, _ := strings.Cut(line, "=")
		got[name] = value
		if name == "UNSET" || strings.HasPrefix(name, "FARGATE_") {
			t.Errorf("the container has %s", name)
		}
	}
	pod = e.pod("all")
	for name, want := range map[string]string{
		"COLOUR": "blue", "RAW": "$(COLOUR)", "BLANK": "", "dotted.key": "kept", "S_USER": "ada", "S_COLOUR": "red",
		"NAMESPACE": e.namespace, "UID": string(pod.UID), "TIER": "web", "NOTE": `it's $(COLOUR) & "é"`, "NODE": e.nodeName, "ACCOUNT": "default",
		"POD_IPS": pod.Status.PodIP, "HOST_IP": pod.Status.HostIP, "HOST_IPS": pod.Status.HostIP, "HOSTNAME": "all",
		"MEMORY": "64", "CPU": "100", "CPU_LIMIT": "250", "KEY": "blue", "WHO": "ada", "EMPTY": "",
		"ONCE": "$(COLOUR) $(COLOUR) $(LATER) 5432", "MY_DB_SERVICE_PORT_SQL": "5432",
	} {
		if value, set := got[name]; !set || value != want {
			t.Errorf("%s is %q (set: %t), want %q", name, value, set, want)
		}
	}
}

func TestAMissingObjectOrKeyWaitsUnbilledAndRecovers(t *testing.T) {
	e := start(t, options{real: true, flags: []string{eventsOnly}})
	e.apply(podWithSpec("needy", `restartPolicy: Never,
  volumes: [{name: a, configMap: {name: files, items: [{key: one, path: one}]}}, {name: b, secret: {secretName: keys, items: [{key: two, path: two}]}}],
  containers: [{name: main, image: "busybox:1.36", command: [sh, -c, 'echo $(cat /a/one /b/two) $three $FOUR'],
    volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /b}],
    envFrom: [{configMapRef: {name: vars}}], env: [{name: FOUR, valueFrom: {secretKeyRef: {name: login, key: four}}}]}]`))
	const mount, config = "ContainerCreating", "CreateContainerConfigError"
	// If only the clock brought a retry, the back-off would outlast the test's patience by the last step.
	for _, step := range []struct{ reason, message, kind, name, data string }{
		{mount, `configmap "files" not found`, "ConfigMap", "files", ""},
		{mount, "non-existent config key: one", "ConfigMap", "files", `data: {one: "1"}`},
		{mount, `secret "keys" not found`, "Secret", "keys", ""},
		{mount, "non-existent secret key: two", "Secret", "keys", `stringData: {two: "2"}`},
		{config, `configmap "vars" not found`, "ConfigMap", "vars", `data: {three: "3"}`},
		{config, `secret "login" not found`, "Secret", "login", ""},
		{config, "couldn't find key four in Secret " + e.namespace + "/login", "Secret", "login", `stringData: {four: "4"}`},
	} {
		e.waitPod("needy", heldWith(step.reason, step.message))
		expect(t, "tasks while "+step.message, len(e.AWS.Tasks()), 0)
		e.apply(fmt.Sprintf("apiVersion: v1\nkind: %s\nmetadata: {name: %s}\n%s", step.kind, step.name, step.data))
	}
	expect(t, "the log", e.finalLogs("needy", "main"), []string{"12 3 4"})
	e.waitEvent(e.pod("needy"), "FailedMount")
}

func TestLimitsAreNamedAndReplicasShareADefinition(t *testing.T) {
	e := start(t, options{real: true})
	const container = `{name: c%d, image: "busybox:1.36", command: ["true"], %s},`
	var nine string
	for i := range 9 {
		nine += fmt.Sprintf(container, i, "")
	}
	e.apply(podWithSpec("crowded", "containers: ["+nine+"]") +
		podWithSpec("huge", "containers: ["+fmt.Sprintf(container, 0, `resources: {requests: {cpu: "1"}, limits: {cpu: "64"}}`)+"]") +
		podWithSpec("host", "volumes: [{name: v, hostPath: {path: /var}}], containers: ["+fmt.Sprintf(container, 0, "volumeMounts: [{name: v, mountPath: /v}]")+"]") + `---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
        - name: main
          image: busybox:1.36
          command: [sh, -c, 'echo "I am $0"; sleep 3600', $(NAME) $(IP)]
          env:
            - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
`)
	e.waitPod("crowded", heldWith("UnsupportedPodSpec", "spec.containers", "at most 8"))
	e.waitPod("huge", heldWith("UnsupportedPodSpec", "resources", "largest Fargate task"))
	e.waitPod("host", heldWith("UnsupportedPodSpec", "spec.volumes[0].hostPath"))
	for _, pod := range e.waitPods("app=web", 3, ready) {
		expect(t, "a replica's log", e.waitLog(pod, "main", "I am"), "I am "+pod.Name+" "+pod.Status.PodIP)
	}
	expect(t, "definitions", len(e.AWS.Definitions()), 1)
	expect(t, "tasks", len(e.AWS.Tasks()), 3)
}
