package main

import (
	"regexp"
	"strings"
)

// spec is one of Kubernetes' specs that this command runs.
type spec struct {
	// Name is the full text, with single spaces.
	Name  string
	Group string
}

// Each group has counts of its own.
const (
	nodeConformance = "[NodeConformance]"
	otherCommon     = "Other pod and volume specs"
	dnsAndServices  = "DNS and Service [Conformance]"
)

var groups = []string{nodeConformance, otherCommon, dnsAndServices}

var (
	podFiles     = regexp.MustCompile(`/test/e2e/common/(storage/|node/(container_probe|lifecycle_hook|security_context)\.go)`)
	networkFiles = regexp.MustCompile(`/test/e2e/network/(dns|service)\.go`)
	// These need a feature that is off in an ordinary cluster, or the cluster to themselves.
	unsuitable = regexp.MustCompile(`\[(Alpha|Feature:OffByDefault|Serial|Disruptive)\]`)
)

// groupOf returns "" for a spec that is not run.
func groupOf(name, file string) string {
	common, conformance := strings.Contains(file, "/test/e2e/common/"), strings.Contains(name, "[Conformance]")
	switch {
	case common && strings.Contains(name, "[NodeConformance]"):
		return nodeConformance
	case common && conformance, podFiles.MatchString(file) && !unsuitable.MatchString(name):
		return otherCommon
	case conformance && networkFiles.MatchString(file):
		return dnsAndServices
	}
	return ""
}
