package toolcache

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func isolate(t *testing.T) {
	for _, name := range []string{"HOME", "XDG_CACHE_HOME", "PATH", "KUBEBUILDER_ASSETS"} {
		t.Setenv(name, t.TempDir())
	}
}

func TestAssetsComeBeforePath(t *testing.T) {
	isolate(t)
	assets, path := os.Getenv("KUBEBUILDER_ASSETS"), os.Getenv("PATH")
	for dir, names := range map[string][]string{
		assets: {"etcd", "kube-apiserver", "kubectl"},
		path:   {"kubectl", "kube-scheduler", "kube-controller-manager"},
	} {
		for _, name := range names {
			if err := os.WriteFile(filepath.Join(dir, name), nil, 0o755); err != nil {
				t.Fatal(err)
			}
		}
	}
	got, err := Kubernetes(t.Context())
	if err != nil || filepath.Dir(got.Kubectl) != assets || filepath.Dir(got.Scheduler) != path {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestMissingMicromambaIsRecognisable(t *testing.T) {
	isolate(t)
	if _, err := Conda(t.Context(), "moto", "moto"); !errors.Is(err, ErrNoMicromamba) {
		t.Fatalf("got %v", err)
	}
}

func TestInstallsOnceAndAgainAfterAFailure(t *testing.T) {
	isolate(t)
	e, err := NewEntry("tool", "1.0")
	if err != nil {
		t.Fatal(err)
	}
	broken := errors.New("broken")
	if _, err := e.Fill(t.Context(), func(dir string) error {
		return errors.Join(os.Mkdir(dir, 0o755), broken)
	}); !errors.Is(err, broken) {
		t.Fatalf("got %v", err)
	}

	var installs atomic.Int32
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			if _, err := e.Fill(t.Context(), func(dir string) error {
				installs.Add(1)
				return os.Mkdir(dir, 0o755) // fails if the broken attempt was left behind
			}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	if n := installs.Load(); n != 1 {
		t.Fatalf("installed %d times", n)
	}
}

func TestSourceBuildIsStampedWithItsVersion(t *testing.T) {
	flags, err := linkerFlags(sourceMod)
	if err != nil || !strings.Contains(flags, "k8s.io/component-base/version.gitVersion=v1.") {
		t.Fatalf("got %q, %v", flags, err)
	}
}
