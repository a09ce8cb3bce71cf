package strangers

import (
	"context"
	"crypto/tls"
	"net"
	"testing"
	"time"
)

// endless always has bytes to read.
type endless struct {
	net.Conn
	closed bool
}

func (*endless) Read(p []byte) (int, error) { return len(p), nil }

func (e *endless) Close() error {
	e.closed = true
	return nil
}

type source struct{ net.Listener }

func (source) Accept() (net.Conn, error) { return &endless{}, nil }

func TestTheOldestStrangerMakesRoom(t *testing.T) {
	l := Limit(source{}, 4*ConnectionCost)
	var conns []net.Conn
	accept := func() {
		c, _ := l.Accept()
		conns = append(conns, c)
	}
	read := func(i, units int) { _, _ = conns[i].Read(make([]byte, units*ConnectionCost)) }
	for _, step := range []struct {
		name string
		do   func()
		// open has an o for each open connection.
		open string
	}{
		{"four fit", func() { accept(); accept(); accept(); accept() }, "oooo"},
		{"a fifth does not", accept, "-oooo"},
		{"an admitted one costs nothing", func() { Admit(ConnContext(t.Context(), conns[1])); read(1, 100); accept() }, "-ooooo"},
		{"bytes count", func() { read(5, 2) }, "-o--oo"},
		{"a renewed one is young and empty", func() { Renew(conns[5]); Renew(conns[4]); accept(); accept(); accept() }, "-o--o-ooo"},
		{"a closed one gives its share back, once", func() { _, _ = conns[8].Close(), conns[8].Close(); accept(); accept() }, "-o----oo-oo"},
		{"one cannot pass the budget alone", func() { read(10, 4) }, "-o---------"},
	} {
		step.do()
		open := ""
		for _, c := range conns {
			open += map[bool]string{false: "o", true: "-"}[c.(*conn).Conn.(*endless).closed]
		}
		if open != step.open {
			t.Fatalf("%s: %s, want %s", step.name, open, step.open)
		}
	}
	if used := l.(*listener).used; used != 0 {
		t.Errorf("%d bytes are charged to nobody", used)
	}
}

func TestMakingRoomEndsTheRequest(t *testing.T) {
	l := Limit(source{}, ConnectionCost)
	first, _ := l.Accept()
	request := ConnContext(context.Background(), tls.Server(first, nil))
	if request.Err() != nil {
		t.Fatal("the request ended with room to spare")
	}
	_, _ = l.Accept()
	select {
	case <-request.Done():
	case <-time.After(time.Minute):
		t.Error("the request outlives its connection")
	}
}
