package shim

import (
	"errors"
	"os"
	"path/filepath"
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

func TestAWorkingFolderIsEnteredOnlyIfItWasReplaced(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	if err := errors.Join(os.Chmod(dir, 0), reenter(dir)); err != nil {
		t.Errorf("a closed folder: %v", err)
	}
	if err := errors.Join(os.Remove(dir), reenter(dir), os.WriteFile("file", nil, 0o600)); err != nil {
		t.Errorf("a removed folder: %v", err)
	}
}
