package toolcache

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

// Kubernetes builds only with replace lines, so it gets a module of its own.
// The files have other names here because Go embeds nothing from a nested module.
var (
	//go:embed kubernetes.mod
	sourceMod string
	//go:embed kubernetes.sum
	sourceSum string
)

var sourceCommands = []struct{ name, pkg string }{
	{"etcd", "go.etcd.io/etcd/server/v3"},
	{"kube-apiserver", "k8s.io/kubernetes/cmd/kube-apiserver"},
	{"kube-controller-manager", "k8s.io/kubernetes/cmd/kube-controller-manager"},
	{"kube-scheduler", "k8s.io/kubernetes/cmd/kube-scheduler"},
	{"kubectl", "k8s.io/kubernetes/cmd/kubectl"},
}

func sourceEntry() (Entry, error) { return NewEntry("kubernetes-source", sourceMod, sourceSum) }

// BuildKubernetes builds the control plane from Go modules, once, and returns
// the folder of its programs.
func BuildKubernetes(ctx context.Context) (binDir string, err error) {
	built, err := sourceEntry()
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 90*time.Minute)
	defer cancel()
	return built.Fill(ctx, func(dir string) error {
		ldflags, err := linkerFlags(sourceMod)
		if err != nil {
			return err
		}
		if err := os.MkdirAll(built.Bin(), 0o755); err != nil {
			return err
		}
		for name, text := range map[string]string{"go.mod": sourceMod, "go.sum": sourceSum} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
				return err
			}
		}
		Progress("Building Kubernetes and etcd into %s (first run only; about 11 minutes on 2 cores)", dir)
		for i, command := range sourceCommands {
			step := fmt.Sprintf("[%d/%d] %s", i+1, len(sourceCommands), command.name)
			if err := RunGo(ctx, dir, step, nil, "build", "-buildvcs=false", "-ldflags", ldflags, "-o", filepath.Join(built.Bin(), command.name), command.pkg); err != nil {
				return err
			}
		}
		return nil
	})
}

// linkerFlags stamps the version, without which the programs call themselves v0.0.0.
func linkerFlags(mod string) (string, error) {
	version := regexp.MustCompile(`k8s\.io/kubernetes (v(\d+)\.(\d+)\.\d+)`).FindStringSubmatch(mod)
	if version == nil {
		return "", fmt.Errorf("kubernetes.mod does not require k8s.io/kubernetes")
	}
	flags := []string{"-s", "-w"}
	for _, pkg := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		for i, name := range []string{"gitVersion", "gitMajor", "gitMinor"} {
			flags = append(flags, "-X", pkg+"."+name+"="+version[i+1])
		}
	}
	return strings.Join(flags, " "), nil
}
