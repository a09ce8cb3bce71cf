package images

import (
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
)

func TestDigestsFollowATagAndKeepItsConfigurationCached(t *testing.T) {
	f := newResolverFixture(t)
	pulled := func() string { return must(f.registry.Pull(t.Context(), app, "", "")).Digest }
	equal(t, len(f.Digests(t.Context(), app, nil)), 0)
	f.add(app, registry.Image{User: "old"})
	equal(t, f.Digests(t.Context(), app, nil), []string{pulled()})

	before := f.requests()
	for range 4 {
		f.clock.Step(tagLifetime / 2)
		equal(t, must(f.Config(t.Context(), app, nil)).User, "old")
		equal(t, f.Digests(t.Context(), app, nil), []string{pulled()})
	}
	equal(t, f.requests(), before+4)

	f.add(app, registry.Image{User: "new"})
	equal(t, f.Digests(t.Context(), app, nil), []string{pulled()})
	equal(t, must(f.Config(t.Context(), app, nil)).User, "new")
	equal(t, len(f.Digests(t.Context(), app+"@"+pulled(), nil)), 0)

	must(0, f.registry.AddIndex(app, registry.Image{Arch: "arm64"}, registry.Image{Arch: "amd64"}))
	digests := f.Digests(t.Context(), app, nil)
	equal(t, len(digests), 2)
	equal(t, digests[0], pulled())
}
