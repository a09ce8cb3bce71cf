package runlog

import (
	"bytes"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func create(t *testing.T) *Log {
	dir := t.TempDir()
	log, err := Create(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(log.Close)
	if names, err := os.ReadDir(dir); err != nil || len(names) > 0 {
		t.Errorf("the log can be found by name: %v, %v", names, err)
	}
	return log
}

// record sends the text as a whole run's output.
func record(log *Log, text string) {
	shim, agent := net.Pipe()
	go func() {
		defer agent.Close()
		_ = log.Receive(agent)
	}()
	sender := NewSender(shim)
	_, _ = io.WriteString(sender.Stdout, text)
	sender.End()
}

func TestTheFileStaysWithinItsBound(t *testing.T) {
	log := create(t)
	record(log, strings.Repeat("x", 2*MaxSize))
	info, err := log.file.Stat()
	if err != nil || info.Size() != MaxSize || log.state != channel.LogEnded {
		t.Errorf("the file is %v (%v), and the log %q", info, err, log.state)
	}
}

func TestAFullDiskBreaksTheLogAndReleasesTheProgram(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_RDWR, 0)
	if err != nil {
		t.Skip(err)
	}
	log := create(t)
	log.Close()
	log.file = full
	record(log, strings.Repeat("line\n", 1<<16))
	if page, err := log.fetch(channel.NewestLogBlock); err != nil || page.State != channel.LogBroken || len(page.Records) > 0 {
		t.Errorf("the log is %q with %d bytes: %v", page.State, len(page.Records), err)
	}
}

func TestOnlyTheEndMarkEndsALog(t *testing.T) {
	line, mark := channel.AppendLogRecord(nil, time.Now(), []byte("a\n")), channel.AppendLogRecord(nil, time.Now(), nil)
	for name, c := range map[string]struct {
		next []byte
		want channel.LogState
	}{
		"the mark":          {mark, channel.LogEnded},
		"nothing":           {nil, channel.LogBroken},
		"half a record":     {line[:len(line)-1], channel.LogBroken},
		"too long a record": {append(channel.AppendLogRecord(nil, time.Now(), make([]byte, channel.MaxLogText+1)), mark...), channel.LogBroken},
	} {
		log := create(t)
		_ = log.Receive(io.MultiReader(bytes.NewReader(line), bytes.NewReader(c.next)))
		if page, err := log.fetch(0); err != nil || page.State != c.want || !bytes.Equal(page.Records, line) {
			t.Errorf("after %s, the log is %+v: %v", name, page, err)
		}
	}
}
