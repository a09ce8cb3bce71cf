package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func parse(variables map[string]string, args ...string) (*options, error) {
	var o options
	flags := pflag.NewFlagSet("run", pflag.ContinueOnError)
	o.register(flags)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if err := applyEnvironment(flags, func(name string) string { return variables[name] }); err != nil {
		return nil, err
	}
	return &o, o.complete()
}

var required = map[string]string{
	"FARGATE_KUBELET_CLUSTER":   " pods\r\n",
	"FARGATE_KUBELET_QUEUE_URL": "https://sqs.us-east-1.amazonaws.com/111122223333/events",
	"FARGATE_KUBELET_SUBNETS":   "subnet-a, SUBNET-B,subnet-a,",
}

func TestOrdinaryVariationsWork(t *testing.T) {
	o, err := parse(required, "--arch=AArch64", "--log-level=Debug", "--memory=512 Gi")
	if err != nil {
		t.Fatal(err)
	}
	if o.node.Cluster != "pods" || o.node.Arch != "arm64" || o.node.Capacity.Memory().String() != "512Gi" || !slices.Equal(o.node.Subnets, []string{"subnet-a", "subnet-b"}) {
		t.Errorf("got %+v", o)
	}
}

func TestClusterDomain(t *testing.T) {
	for arg, want := range map[string]string{"--services": "cluster.local", "--cluster-domain=K8s.Example.": "k8s.example", "--services=false": ""} {
		if o, err := parse(required, arg); err != nil || o.node.ClusterDomain != want {
			t.Errorf("%s: got %+v, %v", arg, o, err)
		}
	}
}

func TestAFlagReplacesItsVariable(t *testing.T) {
	o, err := parse(required, "--subnets=subnet-c")
	if err != nil || !slices.Equal(o.node.Subnets, []string{"subnet-c"}) {
		t.Errorf("got %+v, %v", o, err)
	}
}

func TestAWrongValueNamesItsFlag(t *testing.T) {
	for _, arg := range []string{
		"--cluster=two words", "--cluster=", "--queue-url=events", "--queue-url=arn:aws:sqs:us-east-1:111122223333:events",
		"--subnets=sg-1", "--security-groups=sg-1,sg-2,sg-3,sg-4,sg-5,sg-6", "--execution-role-arn=role", "--log-group=pods",
		"--node-name=Node_1", "--node-name=" + strings.Repeat("n", 64), "--arch=s390x", "--max-pods=0", "--cpu=-1", "--cpu=1e-999999999", "--memory=1e3294967297", "--memory=lots",
		"--reconcile-interval=0s", "--start-timeout=1ms", "--retry-window=-1h", "--ecs-consistency-window=1h",
		"--cluster-domain=", "--cluster-domain=.", "--cluster-domain=a..b", "--cluster-domain=a_b", "--cluster-domain=" + strings.Repeat("a.", 70),
		"--capacity-type=cheap", "--definition-retention=-1h", "--definition-retention=1ms",
		"--launch-rate=NaN", "--log-read-rate=NaN", "--log-read-rate=0", "--exec-orphan-timeout=-1s", "--launch-rate=0", "--metrics-address=8080", "--kubelet-address=localhost",
	} {
		flag, _, _ := strings.Cut(arg, "=")
		if _, err := parse(required, arg); err == nil || !strings.Contains(err.Error(), flag) {
			t.Errorf("%s: got %v", arg, err)
		}
	}
}
