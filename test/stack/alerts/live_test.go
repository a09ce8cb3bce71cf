//go:build stack

package alerts

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/yaml"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/child"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

const (
	speedUp  = 40
	patience = 2 * time.Minute
)

// hurried returns the shipped rules with shorter windows and waits, and the same thresholds.
func hurried(t *testing.T) ruleFile {
	scale := func(text string) string {
		d, err := model.ParseDuration(text)
		must(t, err)
		return (d / speedUp).String()
	}
	file := shippedRules(t)
	for i := range file.Groups {
		file.Groups[i].Interval = ""
	}
	for _, r := range file.rules() {
		r.For = scale(r.For)
		r.Expr = regexp.MustCompile(`\[\w+\]`).ReplaceAllStringFunc(r.Expr, func(window string) string {
			return "[" + scale(strings.Trim(window, "[]")) + "]"
		})
	}
	return file
}

type server struct {
	t       *testing.T
	address string
}

func startPrometheus(t *testing.T, targets ...string) server {
	address, err := child.FreeAddress()
	must(t, err)
	config := writeYAML(t, object{
		"global":     object{"scrape_interval": "1s", "evaluation_interval": "500ms"},
		"rule_files": []string{writeYAML(t, hurried(t))},
		"scrape_configs": []object{{"job_name": "fargate-kubelet", "static_configs": []object{
			{"targets": targets, "labels": object{"node": sandbox.DefaultNodeName}},
		}}},
	})
	dir := t.TempDir()
	process, err := child.Start(child.Spec{
		Path:    prometheusProgram(t, "prometheus"),
		Args:    []string{"--config.file=" + config, "--web.listen-address=" + address, "--storage.tsdb.path=" + filepath.Join(dir, "data")},
		LogPath: filepath.Join(dir, "log"),
	})
	must(t, err)
	t.Cleanup(process.Kill)
	s := server{t, address}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	must(t, process.Await(ctx, func(ctx context.Context) error {
		_, err := s.query(ctx, up)
		return err
	}))
	return s
}

func (s server) query(ctx context.Context, expr string) (model.Vector, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.address+"/api/v1/query?query="+url.QueryEscape(expr), nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var reply struct {
		Error string
		Data  struct{ Result model.Vector }
	}
	if err := json.NewDecoder(response.Body).Decode(&reply); err != nil || reply.Error != "" {
		return nil, fmt.Errorf("%s: %s %s", expr, response.Status, reply.Error)
	}
	return reply.Data.Result, nil
}

// await calls meanwhile each second until the expression has a result.
func (s server) await(what, expr string, meanwhile func()) {
	s.t.Helper()
	start := time.Now()
	if err := wait.PollUntilContextTimeout(s.t.Context(), time.Second, patience, true, func(ctx context.Context) (bool, error) {
		meanwhile()
		result, err := s.query(ctx, expr)
		return len(result) > 0, err
	}); err != nil {
		alerts, _ := s.query(s.t.Context(), "ALERTS")
		s.t.Fatalf("wait until %s: %v\nalerts: %v", what, err, alerts)
	}
	s.t.Logf("%s after %s", what, time.Since(start).Round(time.Second))
}

func fires(alert string) string {
	return fmt.Sprintf(`ALERTS{alertname=%q,alertstate="firing",node=%q}`, alertPrefix+alert, sandbox.DefaultNodeName)
}

func TestPrometheusAlertsOnTheRealNode(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	binary := filepath.Join(dir, "fargate-kubelet")
	run(t, "go", "build", "-buildvcs=false", "-o", binary, root+"/cmd/fargate-kubelet")
	stack, err := sandbox.Start(ctx, sandbox.Options{Dir: dir, Binary: binary})
	must(t, err)
	t.Cleanup(stack.Stop)
	var targets []string
	for range 2 {
		// A reconcile would find changes before their delayed events.
		node, err := stack.StartNode(sandbox.NodeOptions{Flags: []string{"--reconcile-interval=1h"}})
		must(t, err)
		must(t, node.WaitReady(ctx))
		targets = append(targets, node.MetricsAddress)
	}
	prometheus := startPrometheus(t, targets...)

	kube := stack.Plane.Client()
	var pod corev1.Pod
	must(t, yaml.Unmarshal([]byte(read(t, root+"/examples/pod.yaml")), &pod))
	pod.Name, pod.GenerateName, pod.Spec.NodeName = "", "worker-", sandbox.DefaultNodeName
	addPod := func() {
		_, err := kube.CoreV1().Pods(metav1.NamespaceDefault).Create(ctx, &pod, metav1.CreateOptions{})
		must(t, err)
	}
	// An alert must clear because changes are quick again, not because there are none.
	const healthy = `sum(rate(fargate_kubelet_sync_lag_seconds_count{source="event"}[5s])) > 0 unless on () ALERTS`
	prometheus.await("events are applied and no alert is active", healthy, addPod)

	undo := stack.AWS.DisturbEvents(localaws.EventFault{Delay: 6 * time.Second})
	prometheus.await("the lag alert fires", fires("SyncLagHigh"), addPod)
	undo()
	prometheus.await("the lag alert clears", healthy, addPod)

	for _, q := range panelQueries(t) {
		result, err := prometheus.query(ctx, q.expr)
		must(t, err)
		// No pod has waited or been stopped.
		if len(result) == 0 && q.owner != "Waiting pods" && q.owner != "Tasks stopped" {
			t.Errorf("the panel %q is empty: %s", q.owner, q.expr)
		}
	}

	admission, name := kube.AdmissionregistrationV1(), metav1.ObjectMeta{Name: "refuse-status"}
	policy := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: name}
	must(t, yaml.Unmarshal([]byte(`
matchConstraints:
  resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}]
validations: [{expression: "false", reason: Forbidden}]`), &policy.Spec))
	_, err = admission.ValidatingAdmissionPolicies().Create(ctx, policy, metav1.CreateOptions{})
	must(t, err)
	_, err = admission.ValidatingAdmissionPolicyBindings().Create(ctx, &admissionv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: name,
		Spec:       admissionv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: name.Name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny}},
	}, metav1.CreateOptions{})
	must(t, err)
	prometheus.await("the stall alert fires while the histogram is silent",
		fires("SyncStalled")+` and on () sum(rate(fargate_kubelet_sync_lag_seconds_count[5s])) == 0`, addPod)
	must(t, admission.ValidatingAdmissionPolicyBindings().Delete(ctx, name.Name, metav1.DeleteOptions{}))
	prometheus.await("the stall alert clears", "absent("+fires("SyncStalled")+")", func() {})
}
