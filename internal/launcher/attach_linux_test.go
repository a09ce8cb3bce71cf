package launcher_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

const maxAttached, maxInputs = 16, 32

var (
	inputOnly  = channel.Attach{Input: true}
	outputOnly = channel.Attach{Output: true}
	bothWays   = channel.Attach{Input: true, Output: true}
)

func withStdin(script string) channel.Container {
	c := app("app", script)
	c.Stdin = true
	return c
}

func startProgram(t testing.TB, c channel.Container) (*task, *process) {
	k := startTask(t)
	shim := k.start(c.Name)
	k.sendPod(true, c)
	k.await(c.Name, ready)
	return k, shim
}

func (k *task) attach(request channel.Attach) stream {
	return k.open(channel.KindAttach, channel.Exec{Container: "app", Attach: &request})
}

// watch returns once the client has joined, which the credit for a byte of input shows. The request has no Input, so the byte is dropped.
func (k *task) watch() stream {
	s := k.attach(outputOnly)
	k.typeIn(s, "x")
	kind, _, err := s.Receive()
	must(k, err)
	equal(k, "the first frame", kind, channel.FrameCredit)
	return s
}

// typeIn sends each text as a frame, so an empty one ends the input.
func (k *task) typeIn(s stream, texts ...string) {
	for _, text := range texts {
		must(k, s.SendInput(k.Context(), []byte(text)))
	}
}

func (k *task) readUntil(s stream, text string) {
	k.Helper()
	for seen := ""; !strings.Contains(seen, text); {
		kind, payload, err := s.Receive()
		if seen += string(payload); err != nil || kind == channel.FrameEnd {
			k.Fatalf("want %q, got %q and %v", text, seen, err)
		}
	}
}

func (k *task) endsWith(s stream, want string) {
	k.Helper()
	output, end := k.result(s)
	equal(k, "the end", end, channel.End{})
	if output != want {
		k.Errorf("the client got %d bytes, %.200q, and not %d, %.200q", len(output), output, len(want), want)
	}
}

func TestAShellOutlivesItsClients(t *testing.T) {
	t.Parallel()
	k, shim := startProgram(t, withStdin("exec sh"))
	watcher := k.watch()
	var want string
	for i := range 2 * maxInputs {
		s := k.attach(inputOnly)
		k.typeIn(s, fmt.Sprintln("echo", i))
		if i%2 == 0 {
			k.typeIn(s, "")
			k.endsWith(s, "")
		} else {
			must(t, s.Close())
		}
		k.readUntil(watcher, fmt.Sprintln(i))
		want += fmt.Sprintln(i)
	}
	last := k.attach(bothWays)
	k.typeIn(last, "echo last; exit 3\n")
	k.endsWith(last, "last\n")
	k.endsWith(watcher, "last\n")
	equal(t, "the log", shim.exits(3), want+"last\n")
}

func TestStdinOnceEndsInputAndNotOutput(t *testing.T) {
	t.Parallel()
	c := withStdin("cat /dev/stdin; echo over >/dev/stderr; exit 4")
	c.StdinOnce = true
	for name, leave := range map[string]func(*task, stream){
		"the client ends its input": func(k *task, s stream) {
			k.typeIn(s, "")
			for _, want := range []channel.FrameType{channel.FrameErrors, channel.FrameEnd} {
				kind := channel.FrameCredit
				for err := error(nil); kind == channel.FrameCredit; must(k, err) {
					kind, _, err = s.Receive()
				}
				equal(k, "the next frame", kind, want)
			}
		},
		"the client vanishes": func(*task, stream) {},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k, shim := startProgram(t, c)
			// A client with no input leaves the program's open.
			must(t, k.watch().Close())
			s := k.attach(bothWays)
			k.typeIn(s, "one\n")
			k.readUntil(s, "one\n")
			leave(k, s)
			must(t, s.Close())
			equal(t, "the log", shim.exits(4), "one\nover\n")
		})
	}
}

func TestATerminalOutlivesItsClients(t *testing.T) {
	t.Parallel()
	c := withStdin(`stty -echo; touch quiet; read a; echo "$a $TERM $(stty size)" >/dev/tty; read b; trap 'exit 7' INT; echo "$b $(stty size)" >&2; ` + idle)
	c.StdinOnce, c.TTY = true, true
	k, shim := startProgram(t, c)
	k.awaitFile("quiet")
	first := k.attach(bothWays)
	must(t, first.SendJSON(channel.FrameResize, channel.Size{Width: 101, Height: 31}))
	k.typeIn(first, "one\r")
	k.readUntil(first, "one xterm 31 101\r\n")
	k.typeIn(first, "")
	k.endsWith(first, "")

	second := k.attach(bothWays)
	must(t, second.SendJSON(channel.FrameResize, channel.Size{Width: 120, Height: 40}))
	k.typeIn(second, "two\r")
	k.readUntil(second, "two 40 120\r\n")
	k.typeIn(second, "\x03")
	k.endsWith(second, "")
	equal(t, "the log", shim.exits(7), "one xterm 31 101\ntwo 40 120\n")
}

const awaitGo = "until [ -e go ] || [ ! -d .fargate ]; do sleep 0.02; done; "

func TestAnyContainerCanBeWatched(t *testing.T) {
	t.Parallel()
	k, shim := startProgram(t, app("app", "cat; "+awaitGo+"echo 1; echo 2 >/proc/$PPID/fd/1; echo 3 >/dev/stdout"))
	var watchers []stream
	for range maxAttached {
		watchers = append(watchers, k.watch())
	}
	_, end := k.result(k.attach(outputOnly))
	equal(t, "the refusal", end.Refusal, fmt.Sprintf("the pod already has %d clients attached, which is its limit", maxAttached))
	k.write("go", "")
	for _, s := range watchers {
		k.endsWith(s, "1\n2\n3\n")
	}
	equal(t, "the log", shim.exits(0), "1\n2\n3\n")
}

func TestAStalledClientCostsOnlyItself(t *testing.T) {
	t.Parallel()
	// This is more than the sockets on the way can hold.
	const size = 32 << 20
	k, shim := startProgram(t, withStdin(awaitGo+fmt.Sprintf("yes | head -c %d; touch written; read line", size)))
	stalled, vanished, reader := k.watch(), k.watch(), k.watch()
	k.write("go", "")
	k.readUntil(vanished, "y\n")
	must(t, vanished.Close())
	for got := 0; got < size; {
		kind, payload, err := reader.Receive()
		must(t, err)
		if got += len(payload); kind != channel.FrameOutput {
			t.Fatalf("after %d bytes the client that reads got %s", got, payload)
		}
	}
	k.awaitFile("written")
	for {
		kind, payload, err := stalled.Receive()
		if must(t, err); kind == channel.FrameEnd {
			var end channel.End
			must(t, json.Unmarshal(payload, &end))
			equal(t, "whether the stalled client is told", strings.Contains(end.Refusal, "fell behind"), true)
			break
		}
	}
	last := k.attach(inputOnly)
	k.typeIn(last, "\n")
	k.endsWith(last, "")
	k.endsWith(reader, "")
	equal(t, "whether the log is whole", shim.exits(0) == strings.Repeat("y\n", size/2), true)
}

func TestUnreadInputIsKeptAndBounded(t *testing.T) {
	t.Parallel()
	k, shim := startProgram(t, withStdin(awaitGo+fmt.Sprintf("grep -c -m %d client", maxInputs)))
	// This fills the program's pipe, whatever its size.
	_, end := k.result(k.exec("app", "yes | dd of=/proc/$PPID/fd/0 bs=4096 iflag=fullblock oflag=nonblock; true"))
	equal(t, "the end", end, channel.End{})
	for range maxInputs {
		s := k.attach(inputOnly)
		k.typeIn(s, "client\n")
		must(t, s.Conn.(interface{ CloseWrite() error }).CloseWrite())
		_, _ = io.Copy(io.Discard, s.Conn)
	}
	must(t, k.watch().Close())
	k.eventually("a refusal", func() bool {
		s := k.attach(inputOnly)
		k.typeIn(s, "")
		_, end := k.result(s)
		return strings.Contains(end.Refusal, fmt.Sprintf("has yet to read the input of %d earlier clients", maxInputs))
	})
	must(t, k.watch().Close())
	k.write("go", "")
	equal(t, "the lines that arrived", shim.exits(0), fmt.Sprintln(maxInputs))
}

func TestAnAttachEndsWithItsRun(t *testing.T) {
	t.Parallel()
	c := withStdin("cat; test -e ran && exit 0; touch ran; exit 1")
	c.StdinOnce, c.Restart = true, &crashloop.Policy{OnFailure: true}
	k, shim := startProgram(t, c)
	for run, text := range []string{"first\n", "second\n"} {
		k.await("app", func(c status) bool { return c.Ready && int(c.Restarts) == run })
		s := k.attach(bothWays)
		k.typeIn(s, text, "")
		k.endsWith(s, text)
	}
	equal(t, "the log", shim.exits(0), "first\nsecond\n")
}

// An older node sends no Stdin or TTY, and has ECS provide them.
func TestStreamsFromECS(t *testing.T) {
	t.Parallel()
	const olderNode = "was started by an older node"
	t.Run("stdin", func(t *testing.T) {
		t.Parallel()
		k := startTask(t)
		stdin, feed, err := os.Pipe()
		must(t, err)
		defer stdin.Close()
		defer feed.Close()
		cmd := k.shim("app", "app")
		cmd.Stdin = stdin
		shim := k.run(cmd)
		k.sendPod(true, app("app", "cat"))
		k.await("app", ready)
		_, end := k.result(k.attach(bothWays))
		equal(t, "whether input is refused", strings.Contains(end.Refusal, olderNode), true)
		watcher := k.watch()
		_, err = feed.WriteString("from ECS\n")
		must(t, err)
		must(t, feed.Close())
		k.endsWith(watcher, "from ECS\n")
		equal(t, "the log", shim.exits(0), "from ECS\n")
	})
	for _, ownTerminal := range []bool{false, true} {
		t.Run(fmt.Sprint("terminal/TTY=", ownTerminal), func(t *testing.T) {
			t.Parallel()
			k := startTask(t)
			master, slave := openTerminal(t)
			cmd := k.shim("app", "app")
			cmd.Env = append(cmd.Env, local.EnvRoot+"="+string(k.root), "PATH=/usr/bin:/bin")
			cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = string(k.root), slave, slave, slave
			cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
			must(t, cmd.Start())
			t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
			must(t, slave.Close())
			c := app("app", `read line; test -t 0 && test -t 1 && echo "got $line"`)
			c.Stdin, c.TTY = ownTerminal, ownTerminal
			k.sendPod(true, c)
			k.await("app", ready)
			s := k.attach(bothWays)
			if ownTerminal {
				k.typeIn(s, "keys\n")
				k.endsWith(s, "keys\r\ngot keys\r\n")
			} else {
				_, end := k.result(s)
				equal(t, "whether attach is refused", strings.Contains(end.Refusal, olderNode), true)
				_, err := master.WriteString("keys\n")
				must(t, err)
			}
			equal(t, "the exit code", k.await("app", exited).Exit.Code, 0)
			log, _ := io.ReadAll(master)
			equal(t, "the log", string(log), "keys\r\ngot keys\r\n")
		})
	}
}

func openTerminal(t *testing.T) (master, slave *os.File) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	t.Cleanup(func() { _ = master.Close() })
	must(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	must(t, err)
	slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	return master, slave
}

// BenchmarkOutput measures what output costs the shim when nobody is attached.
func BenchmarkOutput(b *testing.B) {
	const size = 256 << 20
	b.SetBytes(size)
	k := startTask(b)
	cmd := k.shim("app", "app")
	log, writer, err := os.Pipe()
	must(b, err)
	defer log.Close()
	cmd.Stderr = writer
	shim := k.run(cmd)
	must(b, writer.Close())
	k.sendPod(true, withStdin(fmt.Sprintf("while read line; do head -c %d /dev/zero >&2; done", size)))
	k.await("app", ready)
	for b.Loop() {
		s := k.attach(inputOnly)
		k.typeIn(s, "\n", "")
		k.endsWith(s, "")
		_, err := io.CopyN(io.Discard, log, size)
		must(b, err)
	}
	b.ReportMetric((k.agent.kibibytes()+shim.kibibytes())/1024, "PSS-MiB")
}
