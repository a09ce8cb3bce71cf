package shim

import (
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

func TestRootStaysReadOnlyUnderAnOlderNode(t *testing.T) {
	t.Setenv(channel.EnvReadOnlyRoot, "true")
	s := &shim{run: &local.Run{}}
	if err := s.placeMounts(); err != nil {
		t.Fatal(err)
	}
	if root := s.run.Container.Filesystem.ReadOnlyRoot; root == nil || root.Optional {
		t.Errorf("got %+v", root)
	}
}
