package toolcache

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

var kubernetesPackages = []string{"kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16"}

// Programs holds the absolute paths of a control plane's programs.
type Programs struct {
	Etcd, APIServer, Scheduler, ControllerManager, Kubectl string
}

// Kubernetes finds each program in KUBEBUILDER_ASSETS or on PATH. If any is
// missing, it takes all five from one installation, so that their versions
// agree: micromamba's where that works, else a build from Go modules.
func Kubernetes(ctx context.Context) (Programs, error) {
	assets := os.Getenv("KUBEBUILDER_ASSETS")
	if programs, err := find(func(name string) (string, error) {
		if assets != "" {
			if path, err := lookIn(assets, name); err == nil {
				return path, nil
			}
		}
		return exec.LookPath(name)
	}); err == nil {
		return programs, nil
	}

	bin, err := installKubernetes(ctx)
	if err != nil {
		return Programs{}, fmt.Errorf("%w\nTo use programs of your own, set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver, kube-scheduler, kube-controller-manager and kubectl", err)
	}
	return find(func(name string) (string, error) { return lookIn(bin, name) })
}

func installKubernetes(ctx context.Context) (binDir string, err error) {
	if built, err := sourceEntry(); err == nil && built.complete() {
		return built.Bin(), nil
	}
	bin, err := Conda(ctx, "kubernetes", kubernetesPackages...)
	if err == nil || ctx.Err() != nil {
		return bin, err
	}
	if !errors.Is(err, ErrNoMicromamba) {
		Progress("%v", err)
	}
	return BuildKubernetes(ctx)
}

func find(look func(name string) (string, error)) (Programs, error) {
	var p Programs
	for name, path := range map[string]*string{
		"etcd": &p.Etcd, "kube-apiserver": &p.APIServer, "kube-scheduler": &p.Scheduler,
		"kube-controller-manager": &p.ControllerManager, "kubectl": &p.Kubectl,
	} {
		var err error
		if *path, err = look(name); err != nil {
			return Programs{}, err
		}
	}
	return p, nil
}

func lookIn(dir, name string) (string, error) {
	path, err := filepath.Abs(filepath.Join(dir, name))
	if err != nil {
		return "", err
	}
	return exec.LookPath(path)
}
