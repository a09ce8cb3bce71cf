package proxy

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

func TestChoiceIsRandomUnlessSticky(t *testing.T) {
	t.Parallel()
	p, s := newProxy(t), serviceOf(tcpPort, greeter(t, "a"), greeter(t, "b"), greeter(t, "c"))
	reached := func() int {
		address, names := serve(t, p, s), map[string]bool{}
		for range 100 {
			names[greeting(t, address)] = true
		}
		return len(names)
	}
	equal(t, "the endpoints reached", reached(), 3)
	s.AffinitySeconds = 10800
	equal(t, "the endpoints reached with affinity", reached(), 1)
}

func TestHalfCloseInEitherDirection(t *testing.T) {
	t.Parallel()
	data := make([]byte, 8<<20)
	_, _ = rand.Read(data)
	for _, serverFirst := range []bool{false, true} {
		p := newProxy(t)
		from, to := pair(t, p)
		if serverFirst {
			from, to = to, from
		}
		for range 2 {
			var writer sync.WaitGroup
			writer.Go(func() {
				_, _ = from.Write(data)
				_ = from.CloseWrite()
			})
			got, err := io.ReadAll(to)
			must(t, err)
			equal(t, "the data is whole", bytes.Equal(got, data), true)
			writer.Wait()
			from, to = to, from
		}
		eventually(t, "no use", func() bool { return !p.InUse(api) })
	}
}

func TestResetIsPassedOnAfterTheLastWords(t *testing.T) {
	t.Parallel()
	for _, byServer := range []bool{false, true} {
		p := newProxy(t)
		from, to := pair(t, p)
		if byServer {
			from, to = to, from
		}
		// A reset any sooner could fail the proxy's dial.
		say(t, to, "x")
		hear(t, from, 1)
		say(t, from, "bye")
		reset(from)
		got, err := io.ReadAll(to)
		equal(t, "the last words", string(got), "bye")
		failsWith(t, err, syscall.ECONNRESET)
		eventually(t, "no use", func() bool { return !p.InUse(api) })
	}
}

func TestResetFreesAClientThatOnlyWrites(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	client, server := pair(t, p)
	chunk := make([]byte, 1<<20)
	// Neither side reads, so both directions fill up.
	must(t, server.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
	failed := make(chan error)
	flood := func(conn net.Conn) (err error) {
		for err == nil {
			_, err = conn.Write(chunk)
		}
		return err
	}
	go func() { failed <- flood(client) }()
	_ = flood(server)
	reset(server)
	if err := <-failed; !errors.Is(err, syscall.ECONNRESET) && !errors.Is(err, syscall.EPIPE) {
		t.Errorf("the error is %v", err)
	}
	eventually(t, "no use", func() bool { return !p.InUse(api) })
}

func TestClientThatGoesAfterAHalfCloseIsForgotten(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	client, server := pair(t, p)
	must(t, client.CloseWrite())
	_, err := io.ReadAll(server)
	must(t, err)
	reset(client)
	eventually(t, "no use", func() bool { return !p.InUse(api) })
}

func TestUrgentDataDoesNotStallAStream(t *testing.T) {
	t.Parallel()
	client, server := pair(t, newProxy(t))
	const size = 1 << 20
	go func() {
		_, _ = client.Write(make([]byte, size))
		raw, _ := client.SyscallConn()
		_ = raw.Write(func(fd uintptr) bool { return syscall.Sendto(int(fd), []byte("!"), syscall.MSG_OOB, nil) == nil })
		_, _ = io.WriteString(client, "end")
	}()
	equal(t, "what follows", hear(t, server, size+3)[size:], "end")
}

func TestAnotherEndpointIsTried(t *testing.T) {
	t.Parallel()
	for name, broken := range map[string]func(testing.TB) netip.AddrPort{"refused": refuser, "silent": silent} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			address := serve(t, newProxy(t), serviceOf(tcpPort, broken(t), broken(t), broken(t), broken(t), greeter(t, "a")))
			var conns []net.Conn
			for range 30 {
				conns = append(conns, connect(t, "tcp", address))
				say(t, conns[len(conns)-1], "x")
			}
			for _, conn := range conns {
				equal(t, "the answer", hear(t, conn, 2), "ax")
			}
		})
	}
}

func TestWaitingDialTakesANewEndpoint(t *testing.T) {
	t.Parallel()
	p := newProxy(t)
	conn := connect(t, "tcp", serve(t, p, serviceOf(tcpPort, silent(t))))
	eventually(t, "the dial", func() bool { return p.InUse(api) })
	serve(t, p, serviceOf(tcpPort, greeter(t, "a")))
	equal(t, "the endpoint", hear(t, conn, 1), "a")
}

func TestResetWhenEveryEndpointRefuses(t *testing.T) {
	t.Parallel()
	failsWith(t, outcome(serve(t, newProxy(t), serviceOf(tcpPort, refuser(t), refuser(t)))), syscall.ECONNRESET)
}

func TestChangingEndpointsLosesNoCall(t *testing.T) {
	t.Parallel()
	p, targets := newProxy(t), []netip.AddrPort{greeter(t, "a"), greeter(t, "b")}
	address, gone := serve(t, p, serviceOf(tcpPort, greeter(t, "z"))), refuser(t)
	first := connect(t, "tcp", address)
	hear(t, first, 1)
	var calls atomic.Int32
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			for calls.Add(1) < 400 {
				failsWith(t, outcome(address), nil)
			}
		})
	}
	for i := 0; i == 0 || calls.Load() < 400; i++ {
		serve(t, p, serviceOf(tcpPort, gone, targets[i%2]))
		runtime.Gosched()
	}
	callers.Wait()
	say(t, first, "x")
	equal(t, "the removed endpoint's echo", hear(t, first, 1), "x")
}

func TestConnectionsAreBounded(t *testing.T) {
	t.Parallel()
	p, warnings := newProxy(t), make(chan string, 10)
	p.limits.connections, p.OnLimit = 1, func(message string) { warnings <- message }
	address := serve(t, p, serviceOf(tcpPort, greeter(t, "a")))
	first := connect(t, "tcp", address)
	hear(t, first, 1)
	for range 3 {
		failsWith(t, outcome(address), syscall.ECONNRESET)
	}
	equal(t, "the count of warnings", len(warnings), 1)
	must(t, first.Close())
	eventually(t, "no use", func() bool { return !p.InUse(api) })
	equal(t, "the endpoint", greeting(t, address), "a")
}
