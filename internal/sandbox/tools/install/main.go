// Command install gives the Makefile a program: it installs it if need be, and
// prints where it is.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/tools"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	path, err := install(ctx, strings.Join(os.Args[1:], " "))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(path)
}

func install(ctx context.Context, name string) (string, error) {
	switch name {
	case "kubernetes":
		p, err := tools.Kubernetes(ctx)
		return strings.Join([]string{p.Etcd, p.APIServer, p.Scheduler, p.ControllerManager, p.Kubectl}, "\n"), err
	case "kubernetes-from-source":
		return tools.BuildKubernetes(ctx)
	case "busybox":
		return tools.Busybox(ctx)
	case "golangci-lint":
		return tools.Linter(ctx)
	case "releases":
		releases, err := tools.Releases(ctx, ".")
		var folders []string
		for _, release := range releases {
			folders = append(folders, release.Bin)
		}
		return strings.Join(folders, "\n"), err
	default:
		return "", errors.New("usage: install kubernetes | kubernetes-from-source | busybox | golangci-lint | releases")
	}
}
