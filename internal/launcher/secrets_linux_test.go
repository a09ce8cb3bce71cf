package launcher_test

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

func TestOutputIsRedactedBeforeItIsCut(t *testing.T) {
	// Every secret is made of these letters, which nothing else has.
	const letters = "QXZJ"
	long := strings.Repeat("QXZJJZXQQ", 2000)
	for name, test := range map[string]struct{ script, want string }{
		"the environment":     {"echo $MINE", "[secret]\n"},
		"another container's": {"echo ZZZXXX", "[secret]\n"},
		"longer than the cut": {"cat $V/long; echo ' end'", "[...][secret] end\n"},
		"across the clip":     {"printf %984s; echo $MINE", strings.Repeat(" ", 984) + "[secret]\n"},
		"across the tail":     {"printf $MINE; printf %10238s", "[...][secret]  "},
		"rotated":             {"echo JJJJ-1 $(cat $V/rotated)", "[secret] [secret]\n"},
		"binary":              {"cat $V/binary", "[secret]"},
		"not secret":          {"cat $V/public", "public"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			k := startTask(t)
			k.mkdir(channel.VolumesDir + "/v")
			volume := func(rotated string) []channel.Volume {
				v := channel.Volume{Name: "v"}
				for path, data := range map[string]string{"long": long, "rotated": rotated, "binary": "Q\xffX\xfeZ", "public": "public"} {
					v.Files = append(v.Files, channel.File{Path: path, Data: []byte(data), Mode: 0o644, Secret: path != "public"})
				}
				return []channel.Volume{v}
			}
			c := app("a", idle)
			c.Env = map[string]string{"MINE": "QQXXZZJJQQXXZZJJQQXXZZJJ", "V": k.root.Path(channel.VolumesDir + "/v")}
			c.Readiness, c.PreStop = execProbe(test.script+"; exit 1"), hook(test.script+"; exit 1")
			k.send(channel.ToAgent{Volumes: volume("JJJJ-1")})
			k.send(channel.ToAgent{Volumes: volume("JJJJ-2"), Pod: &channel.Pod{
				GraceSeconds: 300, Containers: []channel.Container{c}, Redact: true, Secrets: [][]byte{[]byte(c.Env["MINE"]), []byte("ZZZXXX")},
			}})
			a := k.start("a")
			k.awaitEvent("Unhealthy", "")
			k.stop(a)
			a.exits(143)
			k.awaitEvent("FailedPreStopHook", "")
			k.eventually("the agent's word that it redacts", func() bool {
				if got := k.events[0].Message; !strings.HasPrefix(got, "Readiness probe failed: "+test.want) {
					t.Errorf("the probe's Event says %q", got)
				}
				if i := slices.IndexFunc(k.events, func(e channel.Event) bool { return strings.ContainsAny(e.Message, letters) }); i >= 0 {
					t.Errorf("a secret shows in %q", k.events[i].Message)
				}
				return k.last.Redacted || t.Failed()
			})
		})
	}
}

func TestAStartErrorIsRedactedAndATerminationMessageIsNot(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	b := app("b", "printf hunter2 >dev/message")
	b.MessagePath = "/dev/message"
	k.send(channel.ToAgent{Pod: &channel.Pod{
		RunsToCompletion: true, Redact: true, Secrets: [][]byte{[]byte("hunter2")},
		Containers: []channel.Container{{Name: "a", Role: channel.RoleApp, Argv: []string{"x-hunter2"}}, b},
	}})
	k.start("a")
	k.start("b")
	equal(t, "the start error", k.await("a", exited).Exit.Message, `exec: "x-[secret]": executable file not found in $PATH`)
	equal(t, "the termination message", k.await("b", exited).Exit.Message, "hunter2")
}

func TestOnlyAContainerItselfGetsItsEnvironment(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	later := app("later", `echo "$PASSWORD [$`+channel.EnvProof+`]"`)
	later.Env = map[string]string{"PASSWORD": "hunter2"}
	k.sendPod(true, server("side", channel.RoleSidecar), later)
	k.start("side")
	k.await("side", ready)
	withoutProof := k.shim("later", "side")
	withoutProof.Env = nil
	const refusal = "fargate-launcher: this is not container \"later\": its " + channel.EnvProof + " is missing or wrong\n"
	equal(t, "the answer to another's proof", k.run(k.shim("later", "side")).exits(128), refusal)
	equal(t, "the answer to no proof", k.run(withoutProof).exits(128), refusal)
	equal(t, "the log", k.start("later").exits(0), "hunter2 []\n")
	k.agent.exits(0)
}

func TestOnlyAContainerItselfAnswersItsCommands(t *testing.T) {
	t.Parallel()
	k := startTask(t)
	k.sendPod(false, app("a", idle))
	call := func(kind, name, container, token string) net.Conn {
		conn, err := net.Dial("unix", k.root.Path(local.Socket))
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		proof := channel.ContainerProof(k.key.LaunchValue(clientToken), container)
		must(t, channel.Write(conn, local.Hello{Kind: kind, Container: name, Proof: proof, Token: token}))
		return conn
	}
	claim := call(local.KindClaim, "a", "a", "")
	var order local.Order
	must(t, channel.Read(claim, channel.MaxToAgent, &order))
	k.exec("a", "true")
	for order.ExecToken == "" {
		must(t, channel.Read(claim, channel.MaxToAgent, &order))
	}
	for _, caller := range [][2]string{{"a", "side"}, {"side", "side"}, {"a", "a"}} {
		var request channel.Exec
		_ = channel.Read(call(local.KindExec, caller[0], caller[1], order.ExecToken), channel.MaxRequest, &request)
		equal(t, "whether "+caller[1]+", as "+caller[0]+", gets the command", len(request.Argv) > 0, caller[1] == "a")
	}
}

func TestAnOlderNodeIsServedAsBefore(t *testing.T) {
	t.Parallel()
	k := setUp(t)
	k.oldNode = true
	k.startAgent()
	c := app("a", "printf done >dev/message")
	c.MessagePath = "/dev/message"
	k.sendPod(true, c)
	k.start("a").exits(0)
	k.agent.exits(0)
	equal(t, "the message", k.await("a", exited).Exit.Message, "done")
	equal(t, "the agent's word that it redacts", k.last.Redacted, false)
}
