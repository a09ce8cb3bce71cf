package channel

import (
	"bytes"
	"encoding/json"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func keyOf(t *testing.T, seed byte) *NodeKey {
	key, err := NewNodeKey(bytes.Repeat([]byte{seed}, 32))
	must(t, err)
	return key
}

func TestHandshake(t *testing.T) {
	node := keyOf(t, 1)
	acceptor, err := NewAcceptor(node.Public(), node.LaunchValue("launch"), KindControl)
	must(t, err)
	meet := func(caller *NodeKey, token string) (kinds []string, dialErr, admitErr error) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		defer listener.Close()
		admitted := make(chan error)
		go func() {
			raw, err := listener.Accept()
			if err == nil {
				defer raw.Close()
				_, err = acceptor.Handshake(raw)
			}
			admitted <- err
		}()
		conn, kinds, err := caller.Dial(t.Context(), listener.Addr().String(), token)
		if err == nil {
			defer conn.Close()
		}
		return kinds, err, <-admitted
	}
	if kinds, dialErr, admitErr := meet(node, "launch"); dialErr != nil || admitErr != nil || !slices.Equal(kinds, []string{KindControl}) {
		t.Errorf("the node got %v and %v, and the agent %v", kinds, dialErr, admitErr)
	}
	if _, dialErr, admitErr := meet(keyOf(t, 2), "launch"); dialErr == nil || admitErr == nil {
		t.Errorf("another key got %v, and the agent %v", dialErr, admitErr)
	}
	if _, dialErr, _ := meet(node, "another launch"); !errors.Is(dialErr, ErrWrongTask) {
		t.Errorf("another launch got %v", dialErr)
	}
}

func TestAnAcceptorNeedsAKeyAndALaunchValue(t *testing.T) {
	for _, values := range [][2]string{{"", "value"}, {"c2hvcnQ=", "value"}, {keyOf(t, 1).Public(), ""}} {
		if _, err := NewAcceptor(values[0], values[1]); err == nil {
			t.Errorf("%q was accepted", values)
		}
	}
}

func TestLimits(t *testing.T) {
	for frame, want := range map[string]string{"\xff\xff\xff\xff": "over the limit", "\x00\x00\x00\x08\"hunter2": "not valid", "\x00\x00\x00\x08{": "EOF"} {
		err := Read(strings.NewReader(frame), MaxToNode, new(ToNode))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v, want %q", frame, err, want)
		}
	}
	var sent bytes.Buffer
	if err := Write(&sent, strings.Repeat("x", MaxToAgent)); err == nil || sent.Len() > 0 {
		t.Errorf("an oversized message gave %v and sent %d bytes", err, sent.Len())
	}
}

// Running tasks speak these messages, so the files may gain fields and must never lose or change one.
func TestVersion1Messages(t *testing.T) {
	for name, message := range map[string]any{"open": new(Open), "hello": new(hello), "to-agent": new(ToAgent), "to-node": new(ToNode)} {
		golden, err := os.ReadFile("testdata/v1/" + name + ".json")
		must(t, err)
		must(t, json.Unmarshal(golden, message))
		var want, got bytes.Buffer
		must(t, json.Compact(&want, golden))
		must(t, Write(&got, message))
		if body := got.String()[4:]; body != want.String() {
			t.Errorf("%s is now\n%s\nand was\n%s", name, body, &want)
		}
	}
}
