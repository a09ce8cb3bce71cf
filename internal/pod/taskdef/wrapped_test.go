package taskdef

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

var wrapping = Options{
	Launcher: &Launcher{Image: "launcher", NodeKey: "key"},
	Region:   localaws.Region, ExecutionRoleARN: localaws.ExecutionRoleARN, LogGroup: localaws.LogGroup,
}

// needsEverything has each thing that a plain task lacks.
const needsEverything = `restartPolicy: Never, terminationGracePeriodSeconds: 600, imagePullSecrets: [{name: login}],
	volumes: [{name: tmp, emptyDir: {}}, {name: conf, secret: {secretName: hidden}}, {name: data, persistentVolumeClaim: {claimName: shared}}],
	initContainers: [{name: init, image: private}, {name: side, restartPolicy: Always, readinessProbe: {}}],
	containers: [{name: app, command: [hidden], lifecycle: {preStop: {}}, ports: [{containerPort: 17250, protocol: UDP}],
		env: [{name: A, value: hidden}, {name: B, valueFrom: {secretKeyRef: {name: hidden}}}, {name: C, valueFrom: {fieldRef: {fieldPath: status.podIP}}}],
		volumeMounts: [{name: tmp, mountPath: /tmp}, {name: conf, mountPath: /conf}, {name: data, mountPath: /data}],
		securityContext: {runAsUser: 7, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}}, {name: other}]`

func richInput(t *testing.T) Input {
	return Input{
		Pod: podOf(t, needsEverything), LaunchValue: "once", TaskRoleARN: "arn:aws:iam::123456789012:role/app",
		EFS:            map[string]EFS{"shared": {FileSystemID: "fs-0123abcd", AccessPointID: "fsap-0123abcd", ReadOnly: true, TransitEncryption: true, IAM: true}},
		PullSecretARNs: map[string]string{"private": "arn:aws:secretsmanager:us-east-1:123456789012:secret:login-AbCdEf"},
	}
}

func TestWrappedLayout(t *testing.T) {
	spec := build(t, richInput(t), wrapping)
	var got []string
	for _, c := range spec.Definition.ContainerDefinitions {
		line := fmt.Sprintf("%v essential=%t user=%s", c.EntryPoint, *c.Essential, ptr.Deref(c.User, "-"))
		for _, d := range c.DependsOn {
			line += fmt.Sprintf(" %s:%s", *d.ContainerName, d.Condition)
		}
		for _, m := range c.MountPoints {
			line += " " + *m.ContainerPath + map[bool]string{true: ":ro"}[m.ReadOnly != nil]
		}
		if c.RepositoryCredentials != nil {
			line += " login"
		}
		if got = append(got, line); c.LogConfiguration == nil {
			t.Errorf("%s has no log", *c.Name)
		}
	}
	slices.Sort(got[:2])
	if diff := cmp.Diff([]string{
		"[/fargate-launcher agent] essential=true user=0 fargate_setup:SUCCESS /.fargate /.fargate-volumes/tmp /.fargate-volumes/conf",
		"[/fargate-launcher setup] essential=false user=0 /.fargate",
		"[/.fargate/launcher start init] essential=false user=- fargate_agent:START /.fargate:ro login",
		"[/.fargate/launcher start side] essential=false user=- fargate_agent:START init:SUCCESS /.fargate:ro",
		"[/.fargate/launcher start app] essential=false user=0 fargate_agent:START side:START /.fargate:ro /conf:ro /data:ro /tmp",
		"[/.fargate/launcher start other] essential=false user=- fargate_agent:START side:START /.fargate:ro",
	}, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if drop := spec.Definition.ContainerDefinitions[4].LinuxParameters.Capabilities.Drop; len(drop) != 12 || slices.Contains(drop, "SETUID") || slices.Contains(drop, "SETGID") {
		t.Errorf("dropped %v", drop)
	}
	overrides := "{Name: fargate_agent, Environment: [{Name: FARGATE_LAUNCH_VALUE, Value: once}, {Name: FARGATE_PROOFS_GIVEN, Value: 'true'}]}"
	for _, name := range []string{"init", "side", "app", "other"} {
		overrides += fmt.Sprintf(", {Name: %s, Environment: [{Name: FARGATE_CONTAINER_PROOF, Value: %q}]}", name, channel.ContainerProof("once", name))
	}
	wantYAML(t, spec.Overrides, "ContainerOverrides: ["+overrides+"]")
	if text, _ := json.Marshal(spec.WireDefinition()); strings.Contains(string(text), "hidden") || !strings.Contains(string(text), `"essential":false`) {
		t.Errorf("definition %s", text)
	}
}

func TestECSAcceptsDefinitions(t *testing.T) {
	cloud, err := localaws.Start(localaws.Config{NoRateLimits: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cloud.Close)
	plain := richInput(t)
	plain.Pod = podOf(t, "volumes: [{name: v, persistentVolumeClaim: {claimName: shared}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]")
	for name, spec := range map[string]*Spec{
		"rich":         build(t, richInput(t), wrapping),
		"plain on EFS": build(t, plain, Options{}),
		"eight":        build(t, Input{Pod: podOf(t, "containers: ["+strings.Repeat("{resources: {limits: {memory: 64Mi}}}, ", 8)+"]")}, wrapping),
		"subPaths": build(t, Input{Pod: podOf(t, `volumes: [{name: v, emptyDir: {}}, {name: c, configMap: {}}], containers: [{volumeMounts: [
			{name: v, mountPath: /a, subPath: a}, {name: v, mountPath: /b, subPath: b}, {name: c, mountPath: /c, subPath: c}]}]`)}, wrapping),
	} {
		if _, err := ecs.NewFromConfig(cloud.SDKConfig()).RegisterTaskDefinition(t.Context(), spec.Definition); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWrappedReplicasShareADefinition(t *testing.T) {
	family := func(id string) string {
		pod := podOf(t, fmt.Sprintf(`volumes: [{name: kube-api-access-%[1]s, projected: {sources: [{serviceAccountToken: {}}]}}],
			containers: [{args: [%[1]s], volumeMounts: [{name: kube-api-access-%[1]s, mountPath: /token}]}]`, id))
		return *build(t, Input{Pod: pod, LaunchValue: id}, wrapping).Definition.Family
	}
	if a, b := family("x7k2p"), family("b4n9q"); a != b {
		t.Errorf("replicas got %s and %s", a, b)
	}
}

func TestWrappedUser(t *testing.T) {
	for _, c := range []struct{ fields, imageUser, want string }{
		{"command: [a]", "web", "-"},
		{"", "web", "0"},
		{"", "", "-"},
		{"securityContext: {runAsGroup: 5}", "", "0:5"},
		{"securityContext: {runAsUser: 0, runAsGroup: 5}", "web", "0:5"},
	} {
		in := Input{Pod: podOf(t, inContainer(c.fields)), Images: map[string]task.Image{"nginx": {User: c.imageUser}}}
		def := build(t, in, wrapping).Definition.ContainerDefinitions[2]
		if got := ptr.Deref(def.User, "-"); got != c.want || !*def.Essential {
			t.Errorf("%+v: got user %s, essential %t", c, got, *def.Essential)
		}
	}
}

func TestWrappedVerdicts(t *testing.T) {
	const conf = "volumes: [{name: c, configMap: {}}], "
	for spec, want := range map[string]string{
		"initContainers: [" + strings.Repeat("{}, ", 8) + "]":                           "refused spec.containers",
		"dnsConfig: {searches: [a]}":                                                    "refused spec.dnsConfig",
		"volumes: [{name: v, projected: {sources: [{clusterTrustBundle: {}}]}}]":        "refused spec.volumes[0].projected.sources[].clusterTrustBundle",
		"volumes: [{name: v, hostPath: {}}], containers: [{volumeMounts: [{name: v}]}]": "refused spec.volumes[0].hostPath",
		inContainer("ports: [{containerPort: 17250}]"):                                  "refused spec.containers[0].ports[0].containerPort",
		inContainer("env: [{valueFrom: {fileKeyRef: {}}}]"):                             "refused spec.containers[0].env[0].valueFrom.fileKeyRef",
		inContainer("command: [a], securityContext: {runAsGroup: 5}"):                   "refused spec.containers[0].securityContext.runAsGroup",

		conf + inContainer("volumeMounts: [{name: c, mountPath: /x/../.fargate/a}]"): "refused spec.containers[0].volumeMounts[0].mountPath",
		conf + inContainer("volumeMounts: [{name: c, mountPath: /.fargates}]"):       "",
		conf + inContainer("volumeMounts: [{name: c, mountPath: /a, subPath: a}]"):   "different spec.containers[0].volumeMounts[0].subPath",

		conf + inContainer("volumeMounts: [{name: c, mountPath: /a, subPath: a}], securityContext: {readOnlyRootFilesystem: true}"): "refused spec.containers[0].volumeMounts[0].subPath",
		conf + inContainer("volumeMounts: [{name: c, mountPath: /a}, {name: c, mountPath: /a/b, subPath: b}]"):                      "refused spec.containers[0].volumeMounts",

		"volumes: [{name: v, persistentVolumeClaim: {}}], " + inContainer("volumeMounts: [{name: v, mountPath: /a, subPath: a, readOnly: true}, {name: v, mountPath: /b, subPath: b}]"): "" +
			"different spec.containers[0].volumeMounts[0].subPath, spec.containers[0].volumeMounts[1].subPath; different spec.containers[0].volumeMounts[0].readOnly",

		"restartPolicy: OnFailure, containers: [{}, {}]":              "different spec.containers",
		"restartPolicy: Never, containers: [{}, {}]":                  "",
		"securityContext: {fsGroup: 2}":                               "",
		"securityContext: {fsGroup: 2}, containers: [{command: [a]}]": "different spec.securityContext.fsGroup",
	} {
		pod := podOf(t, spec)
		label, texts := "refused ", Faults(pod, wrapping)
		if len(texts) == 0 {
			label, texts = "different ", Check(pod, wrapping).Notices
		}
		got := ""
		for _, text := range texts {
			path, _, _ := strings.Cut(text, ":")
			got = strings.TrimPrefix(got+"; "+label+path, "; ")
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", spec, texts, want)
		}
	}
}

func TestAPlainPodSaysHowToWrapIt(t *testing.T) {
	for _, c := range []struct {
		annotation, want string
		opts             Options
	}{
		{"", "; set --launcher-image on the node, or", Options{}},
		{" False", "; remove the annotation fargate-kubelet.io/launcher, or", wrapping},
		{"maybe", "use true or false", wrapping},
	} {
		pod := podOf(t, inContainer("livenessProbe: {}"))
		pod.Annotations = map[string]string{launcherAnnotation: c.annotation}
		if problem := Check(pod, c.opts).Problem; problem == nil || !strings.Contains(problem.Message, c.want) {
			t.Errorf("%q: got %+v, want %q", c.annotation, problem, c.want)
		}
	}
}

func TestIdentityIsAllowedByTheOperator(t *testing.T) {
	const role = "arn:aws:iam::123456789012:role/a=b"
	pod, account := podOf(t, ""), &corev1.ServiceAccount{}
	account.Annotations = map[string]string{taskRoleAnnotation: role}
	pod.Annotations = map[string]string{securityGroupsAnnotation: "sg-2, sg-1,sg-2,"}
	for prefix, want := range map[string]bool{"": true, "shop=": true, " shop = ": true, "other=": false, "=": false, "x": false} {
		opts := Options{AllowedTaskRoles: []string{prefix + role}, AllowedSecurityGroups: []string{"sg-1", prefix + "sg-2"}}
		if arn, problem := TaskRole(pod, account, opts); (arn == role) != want || (!want && !strings.Contains(problem.Message, "--allowed-task-roles")) {
			t.Errorf("%q: got %q, %+v", prefix, arn, problem)
		}
		groups, problem := SecurityGroups(pod, opts)
		if slices.Equal(groups, []string{"sg-1", "sg-2"}) != want || (!want && !strings.Contains(problem.Message, "--allowed-security-groups")) {
			t.Errorf("%q: got %q, %+v", prefix, groups, problem)
		}
	}
	pod.Annotations[securityGroupsAnnotation] = "a,b,c,d,e,f"
	if Check(pod, Options{AllowedSecurityGroups: strings.Split("abcdef", "")}).Problem == nil {
		t.Error("six groups were accepted")
	}
}
