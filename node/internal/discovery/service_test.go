package discovery

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/yaml"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func service(t *testing.T, spec string) *corev1.Service {
	return trimService(parse[corev1.Service](t, "spec: {"+spec+"}"))
}

func TestEndpoints(t *testing.T) {
	const (
		web, headless = "ports: [{port: 80}]", "clusterIP: None, ports: [{port: 80}]"
		two           = "ports: [{name: a, port: 1}, {name: b, port: 2, protocol: UDP}]"
		on8080        = "ports: [{port: 8080}], endpoints: "
		one, other    = "{addresses: [10.0.0.1]}", "{addresses: [10.0.0.2]}"
		six           = "{addresses: ['fd00::1']}"
		unready       = "{addresses: [10.0.0.3], conditions: {ready: false}}"
		draining      = "{addresses: [10.0.0.4], conditions: {ready: false, serving: true, terminating: true}}"
		ending        = "{addresses: [10.0.0.5], conditions: {ready: false, serving: false, terminating: true}}"
	)
	list := func(endpoints ...string) string { return "[" + strings.Join(endpoints, ",") + "]" }
	v4, v6, both := familiesOf([]string{"10.1.1.1"}), familiesOf([]string{"fd00::9"}), familiesOf([]string{"10.1.1.1", "fd00::9"})
	for _, c := range []struct {
		name, spec string
		reach      families
		slices     []string
		want       string
	}{
		{"only the ready, in order", web, v4, []string{on8080 + list(other, unready, draining, one)}, "10.0.0.1[8080] 10.0.0.2[8080]"},
		{"draining as the last resort", web, v4, []string{on8080 + list(unready, draining, ending)}, "10.0.0.4[8080]"},
		{"ready in another slice", web, v4, []string{on8080 + list(draining), on8080 + list(one)}, "10.0.0.1[8080]"},
		{"none", web, v4, []string{on8080 + list(unready, ending)}, ""},
		{"not ready but published", web + ", publishNotReadyAddresses: true", v4, []string{on8080 + list(unready)}, "10.0.0.3[8080]"},
		{"a duplicate", web, v4, []string{on8080 + list(one), on8080 + list(one, other)}, "10.0.0.1[8080] 10.0.0.2[8080]"},
		{"one address with two targets", web, v4, []string{on8080 + list(one), "ports: [{port: 81}], endpoints: " + list(one)}, "10.0.0.1[81] 10.0.0.1[8080]"},
		{"ports in two slices", two, v4, []string{
			"ports: [{name: a, port: 11}], endpoints: " + list(one, other), "ports: [{name: b, port: 22, protocol: UDP}], endpoints: " + list(one),
		}, "10.0.0.1[11 22] 10.0.0.2[11 0]"},
		{"the last resort is for each port", two, v4, []string{
			"ports: [{name: a, port: 11}], endpoints: " + list(one), "ports: [{name: a, port: 11}, {name: b, port: 22, protocol: UDP}], endpoints: " + list(draining),
		}, "10.0.0.1[11 0] 10.0.0.4[0 22]"},
		{"another name or protocol", two, v4, []string{"ports: [{name: c, port: 11}, {name: b, port: 22}, {name: a}], endpoints: " + list(one)}, ""},
		{"no address to call", web, v4, []string{"addressType: FQDN, " + on8080 + list(one), on8080 + "[{addresses: []}, {addresses: [x]}]"}, ""},
		{"IPv6 out of reach", web, v4, []string{on8080 + list(six)}, ""},
		{"IPv6 alone", web, v6, []string{on8080 + list(one), on8080 + list(six)}, "fd00::1[8080]"},
		{"one family of two", web, both, []string{on8080 + list(one), on8080 + list(six)}, "10.0.0.1[8080]"},
		{"ready IPv6 before draining IPv4", web, both, []string{on8080 + list(draining), on8080 + list(six)}, "fd00::1[8080]"},
		{"headless", headless, both, []string{on8080 + list("{addresses: [10.0.0.9], hostname: web-0}", one, unready), on8080 + list(six)},
			"10-0-0-1=10.0.0.1[8080] web-0=10.0.0.9[8080] fd00--1=fd00::1[8080]"},
		{"headless has no last resort", headless, v4, []string{on8080 + list(draining)}, ""},
		{"headless with no ports", "clusterIP: None", v4, []string{"endpoints: " + list(one)}, "10-0-0-1=10.0.0.1[]"},
	} {
		var from []*slice
		for _, text := range c.slices {
			from = append(from, trimSlice(parse[discoveryv1.EndpointSlice](t, text)))
		}
		for range 2 {
			described, cut := describe(channel.ServiceName{}, service(t, c.spec), from, c.reach)
			var got []string
			for _, e := range described.Endpoints {
				got = append(got, strings.TrimPrefix(fmt.Sprintf("%s=%s%v", e.Hostname, e.Address, e.Targets), "="))
			}
			if strings.Join(got, " ") != c.want || cut {
				t.Errorf("%s: got %q, cut %v, want %q", c.name, got, cut, c.want)
			}
			slices.Reverse(from)
		}
	}
}

func TestKindsOfService(t *testing.T) {
	for spec, want := range map[string]channel.Service{
		"type: ExternalName, externalName: db.example.com, ports: [{port: 1}]":              {ExternalName: "db.example.com"},
		"clusterIP: None, sessionAffinity: ClientIP":                                        {Headless: true},
		"sessionAffinity: ClientIP":                                                         {AffinitySeconds: 10800},
		"sessionAffinity: ClientIP, sessionAffinityConfig: {clientIP: {timeoutSeconds: 5}}": {AffinitySeconds: 5},
		"ports: [{name: s, port: 1, protocol: SCTP}, {name: u, port: 2, protocol: UDP}]":    {Ports: []channel.ServicePort{{Name: "u", Port: channel.Port{Number: 2, UDP: true}}}, SCTPPorts: []int32{1}},
		"clusterIP: None, ports: [{port: 1, protocol: SCTP}]":                               {Headless: true},
	} {
		if got, _ := describe(channel.ServiceName{}, service(t, spec), nil, families{}); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s: got %+v", spec, got)
		}
	}
	if got, _ := describe(channel.ServiceName{Name: "x"}, nil, nil, families{}); !got.Missing || got.Name != "x" {
		t.Errorf("no Service: got %+v", got)
	}
}

func TestAHugeServiceIsCut(t *testing.T) {
	huge := &slice{ports: []channel.ServicePort{{Name: "p0", Port: channel.Port{Number: 80}}}}
	for i := range 50_000 {
		huge.endpoints = append(huge.endpoints, endpoint{address: netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)}), ready: true})
	}
	for ports, want := range map[int]int{1: maxEndpoints, 1000: maxTargets / 1000} {
		s := &corev1.Service{}
		for i := range ports {
			s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Name: fmt.Sprint("p", i), Port: int32(i + 1)})
		}
		got, cut := describe(channel.ServiceName{}, s, []*slice{huge}, families{v4: true})
		if size := len(encode(channel.Discovery{Services: []channel.Service{got}})); !cut || len(got.Endpoints) != want || size > 1<<20 {
			t.Errorf("%d ports: %d endpoints in %d bytes, cut %v", ports, len(got.Endpoints), size, cut)
		}
	}
}

func TestTargetedPorts(t *testing.T) {
	pod := parse[corev1.Pod](t, `metadata: {labels: {app: web, tier: front}}, spec: {
		containers: [{ports: [{name: http, containerPort: 8080, protocol: TCP}]}],
		initContainers: [{ports: [{name: setup, containerPort: 1, protocol: TCP}]}, {restartPolicy: Always, ports: [{name: mesh, containerPort: 15000, protocol: TCP}]}]}`)
	var all []*corev1.Service
	for spec, want := range map[string]string{
		"selector: {app: web}, ports: [{port: 80}]":                                                     "[{80 false}]",
		"selector: {app: web, tier: front}, ports: [{port: 1, targetPort: 80, protocol: UDP}]":          "[{80 true}]",
		"selector: {app: web}, clusterIP: None, ports: [{port: 1, targetPort: http, protocol: TCP}]":    "[{8080 false}]",
		"selector: {tier: front}, ports: [{port: 1, targetPort: mesh, protocol: TCP}, {port: 80}]":      "[{80 false} {15000 false}]",
		"selector: {app: web}, ports: [{targetPort: setup, protocol: TCP}, {port: 2, targetPort: any}]": "[]",
		"selector: {app: web, tier: back}, ports: [{port: 3}]":                                          "[]",
		"selector: {app: web}, type: ExternalName, ports: [{port: 4}]":                                  "[]",
		"ports: [{port: 5}]": "[]",
	} {
		all = append(all, service(t, spec))
		if got := selectorsOf(all[len(all)-1:]).targetedPorts(pod); got == nil || fmt.Sprint(got) != want {
			t.Errorf("%s: got %v, want %s", spec, got, want)
		}
	}
	if got := fmt.Sprint(selectorsOf(all).targetedPorts(pod)); got != "[{80 false} {80 true} {8080 false} {15000 false}]" {
		t.Errorf("all together: got %s", got)
	}
}
