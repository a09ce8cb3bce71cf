package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fargate-kubelet/fargate-kubelet/internal/devtools"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
)

// musl is fetched before TestMain, as there is no internet inside the namespaces.
var muslFolders, errMusl = devtools.Install(context.Background(), "musl")

// cClients links testdata/getaddrinfo with each C library, using the compiler that the race detector needs.
var cClients = sync.OnceValues(func() (map[string]registry.File, error) {
	if errMusl != nil {
		return nil, errMusl
	}
	source, err := os.ReadFile("testdata/getaddrinfo/main.c")
	if err != nil {
		return nil, err
	}
	include, lib := muslFolders[0], muslFolders[1]+"/"
	files := map[string]registry.File{}
	for name, flags := range map[string][]string{
		"getaddrinfo-glibc": nil,
		"getaddrinfo-musl":  {"-nostdinc", "-nostdlib", "-isystem", include, lib + "crt1.o", lib + "crti.o", lib + "libc.a", "-lgcc", lib + "crtn.o"},
	} {
		path := filepath.Join(runDir, name)
		cc := exec.Command("cc", append([]string{"-static", "-o", path, "-xc", "-", "-xnone"}, flags...)...)
		cc.Stdin = bytes.NewReader(source)
		if out, err := cc.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("build %s: %w\n%s", name, err, out)
		}
		files["/"+name] = registry.File{Source: path}
	}
	return files, nil
})

// resolvers are the commands of testdata/peer that look a name up.
var resolvers = []string{"go", "go-tcp", "glibc", "musl"}

const (
	noSuchName = "no such name"
	tryAgain   = "temporary failure"
	// The VPC's resolver has outsideName, and outsideShortName in its search domain, at outsideAddress.
	outsideName, outsideShortName, outsideAddress = "db.outside.test", "outside-host", "10.200.255.1"
)

// startWithPeers is start with real containers, and with the image peer:1, which runs testdata/peer as a user other than root.
func startWithPeers(t *testing.T, o options) *env {
	t.Helper()
	o.real = true
	e := start(t, o)
	clients, err := cClients()
	if err != nil && os.Getenv("CI") != "true" {
		t.Skip("needs a C compiler, a static glibc and Debian's musl:", err)
	}
	must(t, err)
	must(t, e.Registry.Add("c-clients:1", registry.Image{Files: clients}))
	must(t, e.Registry.Add("peer:1", registry.Image{
		Base: "c-clients:1", Entrypoint: []string{"/peer"}, User: "65532",
		Files: map[string]registry.File{"/peer": {Source: testProgram(t, "peer")}, "/etc/nsswitch.conf": {Data: []byte("hosts: files dns\n")}},
	}))
	for _, name := range []string{outsideName, outsideShortName + ".ec2.internal"} {
		e.Resolver.Set(name, netip.MustParseAddr(outsideAddress))
	}
	return e
}

// inParallel runs a case beside others in the same sandbox.
func (e *env) inParallel(name string, check func(*env)) {
	e.t.Run(name, func(t *testing.T) {
		t.Parallel()
		own := *e
		own.t = t
		check(&own)
	})
}

// restricted is the security context of every peer.
const restricted = `securityContext: {runAsNonRoot: true, readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}`

// serving is a peer's container. It declares none of its ports, unless its further fields do.
func serving(ports []int, fields ...string) string {
	args := "serve"
	for _, port := range ports {
		args += fmt.Sprintf(`, "%d"`, port)
	}
	const probe = "readinessProbe: {httpGet: {path: /ready, port: 9000}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 30}"
	return fmt.Sprintf(`{name: main, image: "peer:1", args: [%s], %s}`, args, strings.Join(append(fields, restricted, probe), ", "))
}

// runningOnce is a container that logs the result of one of the peer's commands.
func runningOnce(name, command, argument string) string {
	return fmt.Sprintf(`{name: %s, image: "peer:1", args: [%s, %q], %s}`, name, command, argument, restricted)
}

// peerPod has the label app: its name up to the first dash.
func peerPod(name, container string, fields ...string) string {
	app, _, _ := strings.Cut(name, "-")
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Pod, metadata: {name: %s, labels: {app: %s}}, spec: {%s}}\n",
		name, app, strings.Join(append(fields, apps(container)), ", "))
}

func clientPod(name string, fields ...string) string { return peerPod(name, serving(nil), fields...) }

func serverPod(name string) string { return peerPod(name, serving([]int{8080})) }

func serviceWith(name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {%s}}\n", name, spec)
}

// serviceFor sends port 80, over TCP and UDP, to the server pods of the app.
func serviceFor(name, app string, fields ...string) string {
	const ports = "ports: [{name: tcp, port: 80, targetPort: 8080}, {name: udp, port: 80, targetPort: 8080, protocol: UDP}]"
	return serviceWith(name, strings.Join(append(fields, "selector: {app: "+app+"}", ports), ", "))
}

// peer is a ready pod that runs commands for the test.
type peer struct {
	*corev1.Pod
	e *env
}

func (e *env) peer(name string) peer {
	e.t.Helper()
	return peer{e.waitPod(name, ready), e}
}

func (p peer) address() string { return p.Status.PodIP }

// ask runs one of the commands in testdata/peer.
func (p peer) ask(command string) string {
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.PostForm("http://"+p.address()+":9000/run", url.Values{"command": {command}})
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

// expect wants the results, in any order, at the first try.
func (p peer) expect(command string, want ...string) {
	p.e.t.Helper()
	expect(p.e.t, p.Name+": "+command, p.ask(command), listOf(want))
}

// await is expect for what follows a change in the cluster.
func (p peer) await(command string, want ...string) {
	p.e.t.Helper()
	p.until(command, want, func() string { return p.ask(command) })
}

// awaitServers waits until a run of calls is answered by all of these servers and no other.
func (p peer) awaitServers(command string, want ...string) {
	p.e.t.Helper()
	p.until(command, want, func() string { return listOf(p.servers(command)) })
}

func (p peer) servers(command string) (distinct []string) {
	for range 30 {
		if answer := p.ask(command); !slices.Contains(distinct, answer) {
			distinct = append(distinct, answer)
		}
	}
	return distinct
}

func (p peer) until(command string, want []string, result func() string) {
	p.e.t.Helper()
	var got string
	if wait.PollUntilContextTimeout(p.e.t.Context(), 50*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		got = result()
		return got == listOf(want), nil
	}) != nil {
		p.e.t.Fatalf("%s: %s: still %q, want %q", p.Name, command, got, listOf(want))
	}
}

// expectLookup wants the same result from every resolver.
func (p peer) expectLookup(name string, want ...string) {
	p.e.t.Helper()
	for _, resolver := range resolvers {
		p.expect(resolver+" "+name, want...)
	}
}

// serviceAddress is the loopback address that stands for a Service in this pod.
func (p peer) serviceAddress(name string) string {
	p.e.t.Helper()
	got := p.ask("go " + name)
	if address, err := netip.ParseAddr(got); err != nil || !address.IsLoopback() {
		p.e.t.Fatalf("%s: %s resolves to %q, want one loopback address", p.Name, name, got)
	}
	return got
}

// resolvConf gives the words after a keyword in the pod's resolv.conf.
func (p peer) resolvConf(keyword string) (words []string) {
	for line := range strings.Lines(p.ask("cat /etc/resolv.conf")) {
		if fields := strings.Fields(line); len(fields) > 0 && fields[0] == keyword {
			words = append(words, fields[1:]...)
		}
	}
	return words
}

func listOf(items []string) string { return strings.Join(slices.Sorted(slices.Values(items)), ", ") }

// waitWarning waits for a Warning on the pod that has each of the words.
func (e *env) waitWarning(pod *corev1.Pod, words ...string) {
	e.t.Helper()
	e.eventually(fmt.Sprintf("a Warning with %q on pod %s", words, pod.Name), func() bool {
		return slices.ContainsFunc(e.events(pod), func(event corev1.Event) bool {
			unsaid := func(word string) bool { return !strings.Contains(event.Reason+" "+event.Message, word) }
			return event.Type == corev1.EventTypeWarning && !slices.ContainsFunc(words, unsaid)
		})
	})
}

// expectNoWarning passes over failed probes, since a peer is probed as it starts.
func (e *env) expectNoWarning(pod *corev1.Pod) {
	e.t.Helper()
	for _, event := range e.events(pod) {
		if event.Type == corev1.EventTypeWarning && event.Reason != "Unhealthy" && event.Source.Component != "default-scheduler" {
			e.t.Errorf("pod %s has the Warning %s: %s", pod.Name, event.Reason, event.Message)
		}
	}
}
