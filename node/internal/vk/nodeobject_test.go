package vk

import (
	"path"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

func TestEKSKeepsOffTheNode(t *testing.T) {
	node := nodeObject(Config{Name: "fargate", Arch: "amd64"})
	for who, selects := range map[string]string{
		"aws-node and kube-proxy": "kubernetes.io/os=linux, eks.amazonaws.com/compute-type notin (fargate, hybrid, auto)",
		"load balancers":          "!node.kubernetes.io/exclude-from-external-load-balancers",
	} {
		selector, err := labels.Parse(selects)
		if err != nil {
			t.Fatal(err)
		}
		if selector.Matches(labels.Set(node.Labels)) {
			t.Errorf("%s would use a Node labelled %v", who, node.Labels)
		}
	}
}

func TestProviderIDNamesNothingThatEKSCouldFindMissing(t *testing.T) {
	for _, name := range []string{"fargate-kubelet", "i-0123456789abcdef0"} {
		id := nodeObject(Config{Name: name}).Spec.ProviderID
		last := path.Base(id)
		if id == "" || strings.HasPrefix(id, "aws:") || strings.HasPrefix(last, "i-") || strings.HasPrefix(last, "fargate-") {
			t.Errorf("node %s has the provider ID %q", name, id)
		}
	}
}
