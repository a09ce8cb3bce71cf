package images

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func (r *Resolver) portReads() int {
	r.exposed.mu.Lock()
	defer r.exposed.mu.Unlock()
	return r.exposed.reading
}

func (r *Resolver) awaitPortReads(t *testing.T) {
	must(0, wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return r.portReads() == 0, nil }))
}

func TestExposedPortsAreReadSeldomAndKept(t *testing.T) {
	f := newResolverFixture(t)
	expect := func(atOnce, later []uint16) {
		t.Helper()
		equal(t, f.Exposed(t.Context(), app, nil), task.Image{TCPPorts: atOnce})
		f.awaitPortReads(t)
		equal(t, f.Exposed(t.Context(), app, nil), task.Image{TCPPorts: later})
	}
	expect(nil, nil)
	f.add(app, registry.Image{Expose: []string{"80/tcp"}, User: "1"})
	f.clock.Step(retryPorts / 2)
	expect(nil, nil)
	f.clock.Step(retryPorts)
	expect(nil, []uint16{80})

	f.add(app, registry.Image{Expose: []string{"81/tcp"}})
	f.clock.Step(rereadPorts / 2)
	expect([]uint16{80}, []uint16{80})
	f.clock.Step(rereadPorts)
	expect([]uint16{80}, []uint16{81})

	f.add(app, registry.Image{Username: "robot", Password: "right"})
	f.clock.Step(rereadPorts)
	expect([]uint16{81}, []uint16{81})
}

func TestASilentRegistryHoldsUpNoCallForExposedPorts(t *testing.T) {
	release := make(chan struct{})
	silent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		<-release
		w.WriteHeader(http.StatusNotFound)
	}))
	defer silent.Close()
	r := NewResolver(ResolverConfig{Mirrors: map[string]string{"*": silent.URL}})
	r.timeout = time.Hour
	for i := range 2 * maxPortReads {
		equal(t, r.Exposed(t.Context(), fmt.Sprint(app, i), nil), task.Image{})
	}
	equal(t, r.portReads(), maxPortReads)
	close(release)
	r.awaitPortReads(t)
}
