package images

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	clocktesting "k8s.io/utils/clock/testing"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const app = "example.com/app:1"

type resolverFixture struct {
	*Resolver
	t        *testing.T
	registry *registry.Registry
	clock    *clocktesting.FakeClock
}

func newResolverFixture(t *testing.T) resolverFixture {
	local := must(registry.Start(registry.Options{Dir: t.TempDir()}))
	t.Cleanup(local.Close)
	clock := clocktesting.NewFakeClock(time.Now())
	return resolverFixture{NewResolver(ResolverConfig{Mirrors: map[string]string{"*": "http://" + local.Address()}, Clock: clock}), t, local, clock}
}

func (f resolverFixture) add(name string, image registry.Image) {
	image.Arch = "amd64"
	must(0, f.registry.Add(name, image))
}

func (f resolverFixture) requests() int { return f.registry.Requests()["example.com/app"] }

func TestReadsTheConfigurationOnceForMany(t *testing.T) {
	f := newResolverFixture(t)
	f.add(app, registry.Image{Entrypoint: []string{"/app"}, Cmd: []string{"serve"}, User: "65532", StopSignal: "SIGQUIT"})
	var all sync.WaitGroup
	for range 50 {
		all.Go(func() {
			got := must(f.Config(t.Context(), app, nil))
			equal(t, got, task.Image{Entrypoint: []string{"/app"}, Cmd: []string{"serve"}, User: "65532", StopSignal: "SIGQUIT"})
			got.Cmd[0] = "changed by the caller"
		})
	}
	all.Wait()
	equal(t, f.requests(), 2) // the manifest and the configuration
}

func TestCacheLifetimes(t *testing.T) {
	f := newResolverFixture(t)
	_, err := f.Config(t.Context(), app, nil)
	failsWith(t, err, "no such image or tag")
	f.add(app, registry.Image{User: "old"})
	_, err = f.Config(t.Context(), app, nil)
	failsWith(t, err, "no such image or tag")
	f.clock.Step(failureLifetime + time.Second)
	equal(t, must(f.Config(t.Context(), app, nil)).User, "old")

	pinned := app + "@" + must(f.registry.Pull(t.Context(), app, "", "")).Digest
	equal(t, must(f.Config(t.Context(), pinned, nil)).User, "old")
	f.add(app, registry.Image{User: "new"})
	equal(t, must(f.Config(t.Context(), app, nil)).User, "old")
	f.clock.Step(time.Hour)
	equal(t, must(f.Config(t.Context(), app, nil)).User, "new")
	before := f.requests()
	equal(t, must(f.Config(t.Context(), pinned, nil)).User, "old")
	equal(t, f.requests(), before)
}

func TestPlatforms(t *testing.T) {
	f := newResolverFixture(t)
	amd, arm := registry.Image{Arch: "amd64", User: "amd64"}, registry.Image{Arch: "arm64", User: "arm64"}
	must(0, f.registry.AddIndex("both", arm, amd))
	must(0, f.registry.AddIndex("list", arm))
	must(0, f.registry.Add("single", arm))
	for _, arch := range []string{"amd64", "arm64"} {
		equal(t, must(NewResolver(ResolverConfig{Arch: arch, Mirrors: f.cfg.Mirrors}).Config(t.Context(), "both", nil)).User, arch)
	}
	for _, image := range []string{"list", "single"} {
		_, err := f.Config(t.Context(), image, nil)
		failsWith(t, err, "not built for linux/amd64")
	}
}

func TestOnlyAPodsOwnCredentialsOpenAPrivateImage(t *testing.T) {
	f := newResolverFixture(t)
	f.add(app, registry.Image{User: "private", Username: "robot", Password: "right"})
	right, wrong := login("example.com", "right"), login("example.com", "wrong")
	dir := t.TempDir()
	t.Setenv("DOCKER_CONFIG", dir)
	must(0, os.WriteFile(filepath.Join(dir, "config.json"), login(f.registry.Address(), "right")[0].Data[".dockerconfigjson"], 0o600))

	equal(t, must(f.Config(t.Context(), app, right)).User, "private")
	_, err := f.Config(t.Context(), app, nil)
	failsWith(t, err, "add an imagePullSecret for example.com")
	_, err = f.Config(t.Context(), app, wrong)
	failsWith(t, err, "denied access: check the pod's imagePullSecrets")
	equal(t, must(f.Config(t.Context(), app, append(wrong, right...))).User, "private")
}

type signatureRecorder struct{ last atomic.Value }

func (s *signatureRecorder) Do(r *http.Request) (*http.Response, error) {
	s.last.Store(r.Header.Get("Authorization"))
	return http.DefaultTransport.RoundTrip(r)
}

func TestECRLogin(t *testing.T) {
	f, cloud, signatures := newResolverFixture(t), startCloud(t), &signatureRecorder{}
	sdk := cloud.SDKConfig()
	sdk.HTTPClient = signatures
	f.cfg.ECR = infra.NewECR(sdk)
	const host = localaws.Account + ".dkr.ecr.eu-west-1.amazonaws.com"
	f.add(host+"/app", registry.Image{User: "ecr", Username: localaws.ECRUsername, Password: localaws.ECRPassword})

	cloud.FailCalls(localaws.CallFault{Target: localaws.ECR, Failure: localaws.AccessDenied, Times: 1})
	_, err := f.Config(t.Context(), host+"/app", nil)
	failsWith(t, err, "allow ecr:GetAuthorizationToken")
	for _, step := range []struct {
		wait  time.Duration
		calls int
	}{{time.Minute, 2}, {time.Hour, 2}, {11 * time.Hour, 3}} {
		f.clock.Step(step.wait)
		equal(t, must(f.Config(t.Context(), host+"/app", login(host, "expired"))).User, "ecr")
		equal(t, cloud.Calls(localaws.ECR), step.calls)
	}
	if signature := fmt.Sprint(signatures.last.Load()); !strings.Contains(signature, "/eu-west-1/ecr/") {
		t.Errorf("signed for another Region: %s", signature)
	}
}

func TestErrorsHoldNothingThatTheRegistrySaid(t *testing.T) {
	echo := func(status int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			w.WriteHeader(status)
			_, _ = fmt.Fprintf(w, `{"errors":[{"code":"UNKNOWN","message":%q}]}`, r.Header.Get("Authorization"))
		}
	}
	for want, handler := range map[string]http.HandlerFunc{
		"answered HTTP 500":      echo(http.StatusInternalServerError),
		"is limiting requests":   echo(http.StatusTooManyRequests),
		"denied access":          echo(http.StatusForbidden),
		"unreadable answer":      func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html>")) },
		"exceeds 8 MiB":          func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, maxDocumentBytes+1)) },
		"did not answer in time": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
	} {
		t.Run(want, func(t *testing.T) {
			mux := http.NewServeMux()
			mux.HandleFunc("/v2/{$}", func(http.ResponseWriter, *http.Request) {})
			mux.Handle("/", handler)
			server := httptest.NewServer(mux)
			defer server.Close()
			resolver := NewResolver(ResolverConfig{Mirrors: map[string]string{"*": server.URL}})
			if want == "did not answer in time" {
				resolver.timeout = 100 * time.Millisecond
			}
			_, err := resolver.Config(t.Context(), app, login("example.com", "hunter2"))
			failsWith(t, err, want)
			if strings.Contains(err.Error(), base64.StdEncoding.EncodeToString([]byte("robot:hunter2"))) {
				t.Errorf("the error holds the credential: %v", err)
			}
		})
	}
}

func TestPlainHTTPNeedsAMirror(t *testing.T) {
	f := newResolverFixture(t)
	image := f.registry.Address() + "/app"
	f.add(image, registry.Image{})
	_, err := NewResolver(ResolverConfig{}).Config(t.Context(), image, nil)
	failsWith(t, err, "does not answer over HTTPS")
}

func TestACallerThatGivesUpSpoilsNothing(t *testing.T) {
	f := newResolverFixture(t)
	f.add(app, registry.Image{User: "app"})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, _ = f.Config(ctx, app, nil)
	equal(t, must(f.Config(t.Context(), app, nil)).User, "app")
}
