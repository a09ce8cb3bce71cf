package agent

import (
	"crypto/hmac"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

const (
	maxShimConnections = 64
	maxHello           = 1 << 10
	helloTimeout       = 10 * time.Second
)

// listenForShims renames the socket into place, so that a shim that sees it can connect.
func listenForShims(path string) (net.Listener, error) {
	temp := path + "~"
	_ = os.Remove(temp)
	listener, err := net.Listen("unix", temp)
	if err != nil {
		return nil, err
	}
	// Containers run as any user.
	if err = os.Chmod(temp, 0o666); err == nil {
		err = os.Rename(temp, path)
	}
	if err != nil {
		_ = listener.Close()
		return nil, err
	}
	return listener, nil
}

func (a *agent) serveShims() func(net.Conn) {
	slots := make(chan struct{}, maxShimConnections)
	return func(conn net.Conn) {
		slots <- struct{}{}
		go func() {
			defer func() { <-slots }()
			defer conn.Close()
			var hello local.Hello
			if readWithin(conn, helloTimeout, maxHello, &hello) != nil {
				return
			}
			switch {
			case !a.authentic(hello):
				_ = channel.Write(conn, local.Order{Refusal: fmt.Sprintf("this is not container %q: its %s is missing or wrong", hello.Container, channel.EnvProof)})
			case hello.Kind == local.KindClaim:
				a.serveClaim(conn, hello.Container)
			case hello.Kind == local.KindExec:
				a.answerExec(conn, hello)
			case hello.Kind == local.KindLog:
				a.keepLog(conn, hello)
			}
		}()
	}
}

// authentic reports whether the caller is the container that it names. An older node gives no proofs, and every caller then passes.
func (a *agent) authentic(hello local.Hello) bool {
	return a.launchValue == "" || hmac.Equal([]byte(hello.Proof), []byte(channel.ContainerProof(a.launchValue, hello.Container)))
}

// serveClaim serves a container's shim until its process ends. Only the first shim to claim a name gets it.
func (a *agent) serveClaim(conn net.Conn, name string) {
	var refusal string
	a.update(func() {
		switch {
		case a.shims[name] != nil:
			refusal = fmt.Sprintf("container %q has been started already", name)
		case len(a.shims) >= channel.MaxContainers, a.hasPod && a.index(name) < 0:
			refusal = unknownContainer(name)
		default:
			a.shims[name] = &shim{conn: conn, connectedAt: time.Now(), report: channel.ContainerReport{Name: name}}
			a.seq++
		}
	})
	if refusal != "" {
		_ = channel.Write(conn, local.Order{Refusal: refusal})
		return
	}
	defer a.update(func() { a.shimGone(name, time.Now()) })
	go a.sendOrders(conn, name)
	for {
		var update local.Update
		if channel.Read(conn, channel.MaxToNode, &update) != nil {
			return
		}
		if update.CheckStop {
			a.checkStop()
		}
		a.update(func() {
			if update.Renew {
				a.requestRenewal(name)
			}
			if update.Event != nil {
				update.Event.Container, update.Event.Message = name, string(update.Message)
				a.queueEvent(*update.Event)
			}
			a.applyUpdate(name, update, time.Now())
		})
	}
}

func unknownContainer(name string) string { return fmt.Sprintf("the pod has no container %q", name) }

// sendOrders sends a shim its Order each time that it changes.
func (a *agent) sendOrders(conn net.Conn, name string) {
	var last local.Order
	var lastKillAt time.Time
	var started bool
	for {
		var order local.Order
		var killAt time.Time
		var gone bool
		changed := a.observe(func() {
			c := a.shims[name]
			order, killAt, gone = a.order(name, started), a.killAtOf(name), c.gone
			order.Renewal, c.renewal.answer = c.renewal.answer, nil
		})
		if gone {
			return
		}
		if order.Run != nil {
			a.volumes.makeSubPaths(order.Run.Container.Symlinks)
		}
		if order != last || !killAt.Equal(lastKillAt) {
			started = started || order.Run != nil
			last, lastKillAt = order, killAt
			last.Run, last.Renewal = nil, nil
			if !killAt.IsZero() {
				order.KillAfter = new(time.Until(killAt))
			}
			if channel.Write(conn, order) != nil {
				return
			}
		}
		<-changed
	}
}

func (a *agent) order(name string, started bool) local.Order {
	c, index := a.shims[name], a.index(name)
	order := local.Order{
		ECSStops: a.ecsStops(), Checks: c.checks, Abandoned: a.abandoned,
		Stop: a.stopping || a.stoppedAlone(name), MaySignal: a.stoppedAlone(name) || a.maySignal(index),
		MayExit: c.exitSeq != 0 && a.delivered(c.exitSeq), HoldExit: a.mustHoldExit(index),
	}
	switch {
	case !a.hasPod:
	case index < 0:
		order.Refusal = unknownContainer(name)
	case !started && a.mayStart(index):
		order.Run = &local.Run{Container: a.pod.Containers[index], Grace: a.grace(), Address: a.pod.Address, Pod: a.pod.Description, Etc: a.network.files}
	}
	return order
}
