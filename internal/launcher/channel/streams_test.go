package channel

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
)

// Running tasks speak this format, so it must never change.
func TestVersion1Streams(t *testing.T) {
	const want = "\x00\x00\x00\x0f" + `{"kind":"exec"}` +
		"\x00\x00\x00\x4b" + `{"container":"c","argv":["c2g=","/w=="],"terminal":{"width":8,"height":24}}` +
		"\x00\x00\x00\x11" + `{"kind":"attach"}` +
		"\x00\x00\x00\x43" + `{"container":"c","argv":null,"attach":{"input":true,"output":true}}` +
		"\x00\x00\x00\x12" + `{"kind":"forward"}` + "\x00\x00\x00\x0b" + `{"port":80}` +
		"\x01\x00\x02in" + "\x01\x00\x00" + "\x02\x00\x16" + `{"width":1,"height":2}` +
		"\x03\x00\x03out" + "\x04\x00\x03err" + "\x05\x00\x00" +
		"\x06\x00\x28" + `{"refusal":"r","code":127,"message":"m"}`
	near, far := net.Pipe()
	go func() {
		defer near.Close()
		s := NewStream(near)
		if err := errors.Join(
			Write(near, Open{Kind: KindExec}), Write(near, Exec{"c", [][]byte{[]byte("sh"), {0xff}}, &Size{8, 24}, nil}),
			Write(near, Open{Kind: KindAttach}), Write(near, Exec{Container: "c", Attach: &Attach{true, true}}),
			Write(near, Open{Kind: KindForward}), Write(near, Forward{80}),
			s.SendInput(t.Context(), []byte("in")), s.SendInput(t.Context(), nil), s.SendJSON(FrameResize, Size{1, 2}),
			s.SendAll(FrameOutput, strings.NewReader("out")), s.Send(FrameErrors, []byte("err")), s.Send(FrameCredit, nil),
			s.SendJSON(FrameEnd, End{"r", 127, "m"}),
		); err != nil {
			t.Error(err)
		}
	}()
	if got, _ := io.ReadAll(far); string(got) != want {
		t.Errorf("the format is now\n%q\nand was\n%q", got, want)
	}
}

func TestUnreadInputHoldsUpOnlyInput(t *testing.T) {
	near, far := net.Pipe()
	unread, input := io.Pipe()
	defer unread.Close()
	resized, served := make(chan Size, 1), make(chan struct{})
	go func() {
		defer close(served)
		NewStream(far).Serve(Sink{Input: input, Resize: func(size Size) { resized <- size }})
	}()
	node := NewStream(near)
	for range InputWindow {
		must(t, node.SendInput(t.Context(), bytes.Repeat([]byte("x"), MaxFrame)))
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if node.SendInput(ended, []byte("x")) == nil {
		t.Error("input was sent beyond the window")
	}
	must(t, node.SendJSON(FrameResize, Size{3, 4}))
	if size := <-resized; size != (Size{3, 4}) {
		t.Errorf("resized to %v", size)
	}
	must(t, near.Close())
	<-served
}

func TestOversizedFramesAreRefused(t *testing.T) {
	near, far := net.Pipe()
	defer near.Close()
	if NewStream(near).Send(FrameOutput, make([]byte, MaxFrame+1)) == nil {
		t.Error("one was sent")
	}
	go func() { _, _ = far.Write([]byte("\x03\xff\xff")) }()
	if _, _, err := NewStream(near).Receive(); err == nil {
		t.Error("one was received")
	}
}
