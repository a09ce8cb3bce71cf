package main

import "testing"

func TestGroupOf(t *testing.T) {
	for _, c := range []struct{ file, name, want string }{
		{"common/node/pods.go", "a [Slow] [NodeConformance]", nodeConformance},
		{"common/network/networking.go", "a [NodeConformance] [Conformance]", nodeConformance},
		{"common/node/lease.go", "a [Conformance]", otherCommon},
		{"common/node/container_probe.go", "[Feature:SidecarContainers] a", otherCommon},
		{"common/storage/empty_dir.go", "a", otherCommon},
		{"common/node/lifecycle_hook.go", "[Alpha] a", ""},
		{"common/node/pod_resize.go", "a", ""},
		{"network/dns.go", "a [Conformance]", dnsAndServices},
		{"network/service.go", "a", ""},
		{"apps/job.go", "a [Conformance]", ""},
	} {
		if got := groupOf(c.name, "k8s.io/kubernetes@v1.34.4/test/e2e/"+c.file); got != c.want {
			t.Errorf("%s, %s: got %q, want %q", c.file, c.name, got, c.want)
		}
	}
}
