package launcher_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/crashloop"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

func (k *task) openLog(container string, restarts int32) stream {
	return k.open(channel.KindLog, channel.LogRequest{Container: container, Restarts: restarts})
}

// restOfLog reads the news of a log of one block. Its state is "absent" if the agent hangs up.
func restOfLog(s stream) (text string, state channel.LogState) {
	defer s.Close()
	for state == channel.LogOpen {
		var page channel.LogPage
		if channel.Read(s.Conn, channel.MaxToNode, &page) != nil {
			return text, "absent"
		}
		for _, lines := range channel.LogRecords(page.Records) {
			text += string(lines)
		}
		state = page.State
	}
	return text, state
}

func (k *task) expectLog(s stream, wantText string, wantState channel.LogState) {
	k.Helper()
	text, state := restOfLog(s)
	equal(k, "the log", text, wantText)
	equal(k, "the log's state", state, wantState)
}

func TestAFollowerGetsTheLastWordsOfATask(t *testing.T) {
	k := startTask(t)
	k.sendPod(true, app("main", "echo one; echo; "+until("go")+"printf last"))
	shim := k.start("main")
	k.await("main", ready)
	follower := k.openLog("main", 0)
	must(t, channel.Read(follower.Conn, channel.MaxToNode, &channel.LogPage{}))
	k.write("go", "")
	equal(t, "what the log driver got", shim.exits(0), "one\n\nlast")
	text, state := restOfLog(follower)
	equal(t, "the log ends with the last words", strings.HasSuffix(text, "last"), true)
	equal(t, "the log's state", state, channel.LogEnded)
	k.agent.exits(0)
}

func TestTheAgentKeepsTwoRunsOfEachContainer(t *testing.T) {
	k := startTask(t)
	c := app("main", "echo >>runs; wc -l <runs >&2; [ $(wc -l <runs) = 3 ]")
	c.Restart = &crashloop.Policy{OnFailure: true}
	k.sendPod(true, c, app("other", idle))
	k.start("other")
	k.start("main").exits(0)
	k.expectLog(k.openLog("main", 0), "", "absent")
	k.expectLog(k.openLog("main", 1), "2\n", channel.LogEnded)
	k.expectLog(k.openLog("main", 2), "3\n", channel.LogEnded)
	k.expectLog(k.openLog("stranger", 0), "", "absent")
}

func TestAReaderThatTakesNothingDoesNotHoldUpTheProgram(t *testing.T) {
	const size = 30_000_000
	k := startTask(t)
	k.sendPod(true, app("main", until("go")+"head -c 30000000 /dev/zero"))
	shim := k.start("main")
	k.await("main", ready)
	stalled := k.openLog("main", 0)
	for range 500 {
		must(t, channel.Write(stalled.Conn, channel.LogFetch{Block: channel.NewestLogBlock}))
	}
	k.write("go", "")
	equal(t, "the bytes that the log driver got", len(shim.exits(0)), size)
	k.agent.exits(0)
}

func TestALogNeedsItsContainersProof(t *testing.T) {
	k := startTask(t)
	k.sendPod(true, app("main", "echo own"), app("other", idle))
	k.start("other")
	k.start("main").exits(0)
	conn, err := net.Dial("unix", k.root.Path(local.Socket))
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(patience)))
	must(t, channel.Write(conn, local.Hello{Kind: local.KindLog, Container: "main", Proof: channel.ContainerProof(k.key.LaunchValue(clientToken), "other")}))
	var answer local.Order
	must(t, channel.Read(conn, channel.MaxToNode, &answer))
	equal(t, "a refusal", strings.Contains(answer.Refusal, "is missing or wrong"), true)
	k.expectLog(k.openLog("main", 0), "own\n", channel.LogEnded)
}

func TestWithNoProofsTheAgentKeepsNoLog(t *testing.T) {
	k := setUp(t)
	k.oldNode = true
	k.startAgent()
	k.sendPod(true, app("main", "echo own"), app("other", idle))
	k.start("other")
	equal(t, "what the log driver got", k.start("main").exits(0), "own\n")
	k.expectLog(k.openLog("main", 0), "", "absent")
}
