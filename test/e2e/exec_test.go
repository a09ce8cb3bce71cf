//go:build linux

package e2e

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
)

const streamPods = `
apiVersion: v1
kind: Pod
metadata: {name: box}
spec:
  terminationGracePeriodSeconds: 1
  initContainers:
  - {name: first, image: "busybox:1.36", command: ["true"]}
  containers:
  - name: app
    image: busybox:1.36
    command: [sleep, "1000"]
    workingDir: /work
    env: [{name: GREETING, value: "grüß\ndich"}]
    securityContext: {runAsUser: 1234, runAsGroup: 5678}
    volumeMounts: [{name: work, mountPath: /work}]
    readinessProbe: {exec: {command: [test, "!", -e, /work/unready]}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 20}
  - name: server
    image: busybox:1.36
    command: [sh, -c, "touch /only-in-server; exec nc -ll -p 9000 -e sha256sum"]
    readinessProbe: {tcpSocket: {port: 9000}, periodSeconds: 1, timeoutSeconds: 20}
  volumes: [{name: work, emptyDir: {}}]
---
apiVersion: v1
kind: Pod
metadata: {name: plain, annotations: {fargate-kubelet.io/launcher: "false"}}
spec:
  terminationGracePeriodSeconds: 1
  containers: [{name: app, image: "busybox:1.36", command: [sleep, "1000"]}]
`

// streamer runs kubectl over one protocol.
type streamer struct {
	*env
	webSockets bool
}

func (s streamer) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	s.t.Cleanup(cancel)
	cmd := s.Plane.Kubectl(ctx, append([]string{"--namespace", s.namespace}, args...)...)
	on := strconv.FormatBool(s.webSockets)
	cmd.Env = append(cmd.Environ(), "KUBECTL_REMOTE_COMMAND_WEBSOCKETS="+on, "KUBECTL_PORT_FORWARD_WEBSOCKETS="+on)
	return cmd
}

func (s streamer) call(stdin []byte, args ...string) (stdout, stderr string, code int) {
	var out, errs strings.Builder
	cmd := s.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(stdin), &out, &errs
	_ = cmd.Run()
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

func (s streamer) background(cmd *exec.Cmd) (kill func()) {
	must(s.t, cmd.Start())
	kill = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	s.t.Cleanup(kill)
	return kill
}

// runStreamer runs check as a subtest.
func (e *env) runStreamer(name string, webSockets bool, check func(streamer)) {
	e.t.Run(name, func(t *testing.T) {
		inner := *e
		inner.t = t
		check(streamer{&inner, webSockets})
	})
}

func inApp(args ...string) []string {
	return append([]string{"exec", "-i", "box", "-c", "app", "--"}, args...)
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

func TestExecAndPortForward(t *testing.T) {
	e := start(t, options{real: true})
	e.startBox()
	for protocol, webSockets := range map[string]bool{"WebSocket": true, "SPDY": false} {
		e.runStreamer(protocol+"/exec", webSockets, streamer.checkExec)
		e.runStreamer(protocol+"/refusals", webSockets, streamer.checkRefusals)
		e.runStreamer(protocol+"/terminal", webSockets, streamer.checkTerminal)
		e.runStreamer(protocol+"/cp", webSockets, streamer.checkCopy)
		e.runStreamer(protocol+"/port-forward", webSockets, streamer.checkForward)
		e.runStreamer(protocol+"/vanishing", webSockets, streamer.checkVanishing)
	}
	e.runStreamer("stalled", false, streamer.checkStalled)
	e.runStreamer("straight to the node", true, streamer.checkStraight)
	e.runStreamer("container ends", false, streamer.checkContainerEnds)
	log, err := e.node.Log()
	must(t, err)
	for line := range strings.Lines(log) {
		if strings.Contains(line, "Warning: unknown field") || strings.Contains(line, "Unhandled Error") {
			t.Errorf("the node logs what is no fault of its own: %s", line)
		}
	}
}

// An API server that translates a WebSocket hides the death of a client that has stalled.
func TestAStalledClientThatDiesLeavesNoCommand(t *testing.T) {
	e := start(t, options{real: true, flags: []string{"--exec-orphan-timeout=15s"}})
	e.startBox()
	node, err := e.client.CoreV1().Nodes().Get(t.Context(), e.nodeName, metav1.GetOptions{})
	must(t, err)
	if version.MustParseGeneric(node.Status.NodeInfo.KubeletVersion).AtLeast(version.MajorMinor(1, 36)) {
		// This API server passes the WebSocket on, so no timeout is needed.
		e.restartNode("--exec-orphan-timeout=0")
		e.waitExec()
	}
	overSPDY, overWebSocket := streamer{e, false}, streamer{e, true}
	overSPDY.background(overSPDY.command("exec", "box", "-c", "app", "--", "sleep", "111"))
	shell := overWebSocket.command(inApp("sleep", "222")...)
	_, err = shell.StdinPipe()
	must(t, err)
	overWebSocket.background(shell)
	overSPDY.waitProcess("sleep 111", true)
	overSPDY.waitProcess("sleep 222", true)

	kill := overWebSocket.flood()
	// The API server stops reading once it cannot answer a ping, which kubectl sends every 5 s.
	time.Sleep(7 * time.Second)
	kill()
	overSPDY.waitProcess("yes flooding", false)
	if left := e.kubectl(inApp("ps")...); !strings.Contains(left, "sleep 111") || !strings.Contains(left, "sleep 222") {
		t.Errorf("an older command of a living client was stopped:\n%s", left)
	}
}

func (e *env) startBox() {
	e.apply(streamPods)
	e.waitPod("box", ready)
	e.waitPod("plain", ready)
	e.waitExec()
}

func (e *env) waitExec() {
	e.eventually("the node to serve exec", func() bool {
		_, err := e.tryKubectl("", inApp("true")...)
		return err == nil
	})
}

func (s streamer) checkExec() {
	data := randomBytes(3 << 20)
	for _, c := range []struct {
		args           []string
		stdin          []byte
		stdout, stderr string
		code           int
	}{
		{args: inApp("printf", "[%s]", "a  b", "", "1\n2", "日本", "$HOME;&=%20+", "\xff"), stdout: "[a  b][][1\n2][日本][$HOME;&=%20+][\xff]"},
		{args: inApp("sh", "-c", "cat; echo done >&2; exit 42"), stdin: data, stdout: string(data), stderr: "done\ncommand terminated with exit code 42\n", code: 42},
		{args: inApp("sh", "-c", `echo $(id -u) $(id -g) $(pwd) "$GREETING"; test ! -e /only-in-server`), stdout: "1234 5678 /work grüß\ndich\n"},
		{args: []string{"exec", "box", "-c", "server", "--", "sh", "-c", "cat; id -u; ls /only-in-server"}, stdout: "0\n/only-in-server\n"},
		{args: inApp("nonesuch"), stderr: "exec: \"nonesuch\": executable file not found in $PATH\ncommand terminated with exit code 127\n", code: 127},
	} {
		if stdout, stderr, code := s.call(c.stdin, c.args...); stdout != c.stdout || stderr != c.stderr || code != c.code {
			s.t.Errorf("%q gave %d bytes, %.80q, with %q and code %d", c.args, len(stdout), stdout, stderr, code)
		}
	}
	// kubectl may log that it could not send the rest.
	if stdout, _, code := s.call(data, inApp("head", "-c", "5")...); stdout != string(data[:5]) || code != 0 {
		s.t.Errorf("a command that leaves its input unread gave %.80q and code %d", stdout, code)
	}
}

func (s streamer) checkRefusals() {
	for args, why := range map[string]string{
		"exec plain -- true":        "exec needs the launcher",
		"port-forward plain :80":    "port-forward needs the launcher",
		"exec box -c first -- true": `container "first" is not running`,
		"attach plain":              "attach needs the launcher",
		"attach box -c first":       `container "first" is not running`,
	} {
		if _, stderr, code := s.call(nil, strings.Fields(args)...); code != 1 || !strings.Contains(stderr, why) {
			s.t.Errorf("%s gave code %d and %q", args, code, stderr)
		}
	}
}

// terminal is the user's own, with kubectl running in it.
type terminal struct {
	t      *testing.T
	master *os.File
	screen *bufio.Reader
}

// startInTerminal starts the command in one of 31 rows and 101 columns.
func (s streamer) startInTerminal(cmd *exec.Cmd) (term terminal, kill func()) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(s.t, err)
	s.t.Cleanup(func() { _ = master.Close() })
	must(s.t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	must(s.t, err)
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(s.t, err)
	defer slave.Close()
	term = terminal{s.t, master, bufio.NewReader(master)}
	term.resize(31, 101)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = slave, slave, slave
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	return term, s.background(cmd)
}

func (term terminal) resize(rows, columns uint16) {
	must(term.t, unix.IoctlSetWinsize(int(term.master.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns}))
}

func (term terminal) press(keys string) {
	_, err := term.master.WriteString(keys)
	must(term.t, err)
}

// waitSize is a script that waits until its terminal has the size.
func waitSize(size string) string {
	return `until [ "$(stty size)" = "` + size + `" ]; do sleep 0.05; done; `
}

func (s streamer) checkTerminal() {
	cmd := s.command("exec", "-it", "box", "-c", "app", "--", "sh", "-c",
		waitSize("31 101")+`echo "first $TERM"; `+waitSize("40 120")+`trap "exit 7" INT; echo second >/dev/tty; while :; do sleep 0.05; done`)
	term, _ := s.startInTerminal(cmd)
	readUntil(s.t, term.screen, "first xterm")
	term.resize(40, 120)
	readUntil(s.t, term.screen, "second")
	term.press("\x03")
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 7 {
		s.t.Errorf("after Ctrl-C: %v", cmd.ProcessState)
	}
}

func readUntil(t *testing.T, from *bufio.Reader, text string) string {
	t.Helper()
	for seen := ""; ; {
		line, err := from.ReadString('\n')
		if seen += line; strings.Contains(line, text) {
			return line
		} else if err != nil {
			t.Fatalf("want %q, got %q and %v", text, seen, err)
		}
	}
}

func (s streamer) checkCopy() {
	data, dir := randomBytes(5<<20), s.t.TempDir()
	must(s.t, os.WriteFile(filepath.Join(dir, "up"), data, 0o600))
	for _, ends := range [][2]string{{filepath.Join(dir, "up"), "box:/work/a file"}, {"box:a file", filepath.Join(dir, "down")}} {
		if _, stderr, code := s.call(nil, "cp", "-c", "app", ends[0], ends[1]); code != 0 {
			s.t.Fatalf("cp %q: %s", ends, stderr)
		}
	}
	back, err := os.ReadFile(filepath.Join(dir, "down"))
	if must(s.t, err); !bytes.Equal(back, data) {
		s.t.Errorf("%d bytes went up, and %d different ones came back", len(data), len(back))
	}
	s.kubectl(inApp("rm", "a file")...)
}

func (s streamer) checkForward() {
	cmd := s.command("port-forward", "--address=127.0.0.1", "box", ":9000", ":9001")
	pipe, err := cmd.StdoutPipe()
	must(s.t, err)
	cmd.Stderr = cmd.Stdout
	s.background(cmd)
	output := bufio.NewReader(pipe)
	open, closed := strings.Fields(readUntil(s.t, output, "-> 9000"))[2], strings.Fields(readUntil(s.t, output, "-> 9001"))[2]

	// The server answers only at the end of its input, and all are open before the first ends.
	var conns []*net.TCPConn
	var sums []string
	for range 4 {
		conn, err := net.Dial("tcp", open)
		must(s.t, err)
		defer conn.Close()
		must(s.t, conn.SetDeadline(time.Now().Add(patience)))
		data := randomBytes(1 << 20)
		_, err = conn.Write(data)
		must(s.t, err)
		conns, sums = append(conns, conn.(*net.TCPConn)), append(sums, fmt.Sprintf("%x  -\n", sha256.Sum256(data)))
	}
	for i, conn := range conns {
		must(s.t, conn.CloseWrite())
		if answer, err := io.ReadAll(conn); err != nil || string(answer) != sums[i] {
			s.t.Errorf("connection %d got %q and %v, want %q", i, answer, err, sums[i])
		}
	}

	conn, err := net.Dial("tcp", closed)
	must(s.t, err)
	defer conn.Close()
	readUntil(s.t, output, "nothing in the pod accepts connections on localhost:9001")
}

func (s streamer) waitProcess(marker string, present bool) {
	s.t.Helper()
	s.eventually(fmt.Sprintf("the presence of %q to be %t", marker, present), func() bool {
		return strings.Contains(s.kubectl(inApp("ps")...), marker) == present
	})
}

func (s streamer) checkVanishing() {
	const marker = "sleep 777"
	kill := s.background(s.command("exec", "box", "-c", "app", "--", "sh", "-c", marker+" & wait"))
	s.waitProcess(marker, true)
	kill()
	s.waitProcess(marker, false)
}

// flood leaves a command's endless output unread.
func (s streamer) flood() (kill func()) {
	cmd := s.command("exec", "box", "-c", "app", "--", "yes", "flooding")
	unread, err := cmd.StdoutPipe()
	must(s.t, err)
	kill = s.background(cmd)
	readUntil(s.t, bufio.NewReader(unread), "flooding")
	return kill
}

// checkStalled shows that probes and their reports go on beside a flood.
func (s streamer) checkStalled() {
	kill := s.flood()
	s.kubectl(inApp("touch", "unready")...)
	s.waitPod("box", func(pod *corev1.Pod) bool { return !ready(pod) })
	s.kubectl(inApp("rm", "unready")...)
	s.waitPod("box", ready)
	kill()
	s.waitProcess("yes flooding", false)
}

func (s streamer) checkStraight() {
	node, err := s.client.CoreV1().Nodes().Get(s.t.Context(), s.nodeName, metav1.GetOptions{})
	must(s.t, err)
	config := s.Plane.RESTConfig()
	config.Insecure, config.CAData, config.CAFile = true, nil, ""
	address := net.JoinHostPort(node.Status.Addresses[0].Address, fmt.Sprint(node.Status.DaemonEndpoints.KubeletEndpoint.Port))
	query := url.Values{"command": {"sh", "-c", "cat; echo $0 >&2; exit 3", "a b"}, "input": {"1"}, "output": {"1"}, "error": {"1"}}
	executor, err := remotecommand.NewWebSocketExecutor(config, "GET", "https://"+address+"/exec/"+s.namespace+"/box/app?"+query.Encode())
	must(s.t, err)
	ctx, cancel := context.WithTimeout(s.t.Context(), patience)
	defer cancel()
	var stdout, stderr bytes.Buffer
	data := randomBytes(1 << 20)
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: bytes.NewReader(data), Stdout: &stdout, Stderr: &stderr})
	if fmt.Sprint(err) != "command terminated with exit code 3" || !bytes.Equal(stdout.Bytes(), data) || stderr.String() != "a b\n" {
		s.t.Errorf("got %d bytes, %q and %v", stdout.Len(), &stderr, err)
	}

	dialer, err := portforward.NewSPDYOverWebsocketDialerForStreaming(&url.URL{Scheme: "https", Host: address, Path: "/portForward/" + s.namespace + "/box"}, config)
	must(s.t, err)
	tunnel, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
	must(s.t, err)
	context.AfterFunc(ctx, func() { _ = tunnel.Close() })
	open := func(kind string) io.ReadWriteCloser {
		stream, err := tunnel.CreateStream(http.Header{"Streamtype": {kind}, "Port": {"9000"}, "Requestid": {"0"}})
		must(s.t, err)
		return stream
	}
	open(corev1.StreamTypeError)
	forwarded := open(corev1.StreamTypeData)
	_, err = forwarded.Write(data)
	must(s.t, errors.Join(err, forwarded.Close()))
	if answer, _ := io.ReadAll(forwarded); string(answer) != fmt.Sprintf("%x  -\n", sha256.Sum256(data)) {
		s.t.Errorf("the forwarded port answered %q", answer)
	}
}

func (s streamer) checkContainerEnds() {
	cmd := s.command("exec", "box", "-c", "app", "--", "sleep", "888")
	must(s.t, cmd.Start())
	s.waitProcess("sleep 888", true)
	s.kubectl("delete", "pod", "box", "--wait=false")
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 137 {
		s.t.Errorf("a command that outlasted its container: %v", cmd.ProcessState)
	}
}
