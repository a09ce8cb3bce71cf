package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/toolcache"
)

// recipes install a tool and return its paths, which mean nothing beside an error.
var recipes = map[string]func(context.Context) ([]string, error){
	"buildah":                buildah,
	"busybox":                busybox,
	"golangci-lint":          linter,
	"helm":                   helm,
	"knative":                knative,
	"kubernetes":             kubernetes,
	"kubernetes-from-source": kubernetesFromSource,
	"metrics-server":         metricsServer,
	"moto":                   moto,
	"musl":                   musl,
	"prometheus":             prometheus,
	"releases":               releases,
	"tekton":                 tekton,
	"terraform":              terraform,
}

// buildah also returns the folder of netavark, without which it does not start even when it needs no network.
func buildah(ctx context.Context) ([]string, error) {
	bin, err := toolcache.Conda(ctx, "buildah", "buildah=1.43")
	if err != nil {
		return nil, err
	}
	netavark, err := debianPackage(ctx, "netavark")
	return []string{filepath.Join(bin, "buildah"), filepath.Join(netavark, "usr", "lib", "podman")}, err
}

func busybox(ctx context.Context) ([]string, error) {
	path, err := toolcache.Busybox(ctx)
	return []string{path}, err
}

// linter ignores a golangci-lint on PATH, since findings differ between versions.
func linter(ctx context.Context) ([]string, error) {
	const name = "golangci-lint"
	bin, err := toolcache.Conda(ctx, name, "golangci-lint=2.12.2")
	if err == nil || ctx.Err() != nil {
		return []string{filepath.Join(bin, name)}, err
	}
	if !errors.Is(err, toolcache.ErrNoMicromamba) {
		toolcache.Progress("%v", err)
	}
	return goInstall(ctx, name, "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0")
}

func helm(ctx context.Context) ([]string, error) {
	bin, err := toolcache.Conda(ctx, "helm", "kubernetes-helm=4.2.0")
	return []string{filepath.Join(bin, "helm")}, err
}

func kubernetes(ctx context.Context) ([]string, error) {
	p, err := toolcache.Kubernetes(ctx)
	return []string{p.Etcd, p.APIServer, p.Scheduler, p.ControllerManager, p.Kubectl}, err
}

func kubernetesFromSource(ctx context.Context) ([]string, error) {
	bin, err := toolcache.BuildKubernetes(ctx)
	return []string{bin}, err
}

// metricsServer is built from source, because neither conda-forge nor Debian packages it.
func metricsServer(ctx context.Context) ([]string, error) {
	return goInstall(ctx, "metrics-server", "sigs.k8s.io/metrics-server/cmd/metrics-server@v0.8.1")
}

// moto is an independent imitation of AWS.
func moto(ctx context.Context) ([]string, error) {
	// moto's server and EventBridge need the other three, and do not declare them.
	bin, err := toolcache.Conda(ctx, "moto", "moto=5.1", "flask", "flask-cors", "jsonpath-ng")
	return []string{filepath.Join(bin, "moto_server")}, err
}

// musl returns the folders of the headers and the static library of Alpine's C library, as Debian builds it.
func musl(ctx context.Context) ([]string, error) {
	dir, err := debianPackage(ctx, "musl-dev")
	if err != nil {
		return nil, err
	}
	found, _ := filepath.Glob(filepath.Join(dir, "usr", "include", "*-linux-musl*"))
	if len(found) != 1 {
		return nil, fmt.Errorf("%s does not hold one folder of musl's headers", dir)
	}
	return []string{found[0], filepath.Join(dir, "usr", "lib", filepath.Base(found[0]))}, nil
}

// prometheus returns a folder with prometheus and promtool. They are Debian's,
// unpacked without being installed, because conda-forge has no promtool.
func prometheus(ctx context.Context) ([]string, error) {
	fetched, err := toolcache.NewEntry("prometheus", "debian")
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	bin, err := fetched.Fill(ctx, func(dir string) error {
		toolcache.Progress("Fetching prometheus into %s (first run only)", dir)
		// Later releases of Debian give promtool a package of its own.
		for _, name := range []string{"prometheus", "promtool"} {
			if _, err := os.Stat(filepath.Join(dir, "usr", "bin", name)); err == nil {
				continue
			}
			if err := toolcache.ExtractDeb(ctx, dir, name); err != nil {
				return fmt.Errorf("fetch Debian's %s: %w", name, err)
			}
		}
		return os.Symlink(filepath.Join("usr", "bin"), fetched.Bin())
	})
	return []string{bin}, err
}

// terraform returns OpenTofu, tflint, and a folder that holds NAME/VERSION/OS_ARCH for the AWS and Helm providers.
func terraform(ctx context.Context) ([]string, error) {
	// With later AWS providers, moto fails on alarms and a destroy takes minutes.
	bin, err := toolcache.Conda(ctx, "terraform", "opentofu=1.11", "tflint=0.62.1", "terraform-provider-aws=6.22.1", "terraform-provider-helm=3.1.2")
	providers := filepath.Join(filepath.Dir(bin), "plugins", "registry.terraform.io", "hashicorp")
	return []string{filepath.Join(bin, "tofu"), filepath.Join(bin, "tflint"), providers}, err
}

// debianPackage unpacks a package without installing it, and returns the root of its files.
func debianPackage(ctx context.Context, name string) (string, error) {
	fetched, err := toolcache.NewEntry(name, name)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	if _, err := fetched.Fill(ctx, func(dir string) error {
		toolcache.Progress("Fetching %s into %s (first run only)", name, dir)
		return toolcache.ExtractDeb(ctx, dir, name)
	}); err != nil {
		return "", fmt.Errorf("fetch Debian's %s: %w", name, err)
	}
	return string(fetched), nil
}

func goInstall(ctx context.Context, name, module string) ([]string, error) {
	built, err := toolcache.NewEntry(name, module)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	bin, err := built.Fill(ctx, func(dir string) error {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		return toolcache.RunGo(ctx, dir, "Building "+name, []string{"GOBIN=" + built.Bin()}, "install", module)
	})
	return []string{filepath.Join(bin, name)}, err
}
