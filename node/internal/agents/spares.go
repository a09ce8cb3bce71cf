package agents

import (
	"context"
	"crypto/hmac"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/worker"
)

const sealBytes = 16

var errFalseOwner = errors.New("the spare names an owner that no node bound it to")

// spareWatch is the node's end of the channel to a spare that no pod is known to have. It can only watch and bind.
type spareWatch struct {
	pool   *Pool
	arn    string
	ctx    context.Context
	cancel context.CancelFunc
	// early is as in agent.
	early    context.Context
	endEarly context.CancelFunc
	limits   rateLimits
	binder   worker.Worker

	mu   sync.Mutex
	link *intent.SpareLink
	// conn is nil while there is none, and owner is zero until a bind is asked for.
	conn  net.Conn
	owner task.Owner
}

// FollowSpare opens or updates a spare's channel as link asks, or with nil ends it. It does not block.
func (p *Pool) FollowSpare(arn string, link *intent.SpareLink) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w := p.spares[arn]
	if link == nil || p.cfg.Key == nil {
		if w != nil {
			w.cancel()
			delete(p.spares, arn)
		}
		return
	}
	if w == nil {
		w = &spareWatch{pool: p, arn: arn, limits: newRateLimits()}
		w.ctx, w.cancel = context.WithCancel(p.ctx)
		w.early, w.endEarly = context.WithCancel(w.ctx)
		w.binder.Do, p.spares[arn] = w.sendBind, w
		defer func() { go w.run() }()
	}
	w.change(func() { w.link = link })
	if link.AgentRunning {
		w.endEarly()
	}
}

// BindSpare asks a followed spare to serve this owner for life, now and on each later connection. It does not block.
func (p *Pool) BindSpare(arn string, owner task.Owner) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w := p.spares[arn]; w != nil {
		w.change(func() { w.owner = owner })
		w.binder.Wake()
	}
}

// Seal returns a short text that only this node can make from the data. It is empty on a node with no key.
func (p *Pool) Seal(data string) string { return p.seal("claim", data) }

func (p *Pool) seal(purpose, data string) string {
	if p.cfg.Key == nil {
		return ""
	}
	return base64.RawURLEncoding.EncodeToString(p.cfg.Key.Digest(purpose, []byte(data))[:sealBytes])
}

// boundAs is how a spare knows its owner. It is zero for any other task. Spares outlive upgrades, so it must never change.
func (p *Pool) boundAs(spare task.Spare, owner task.Owner) channel.Owner {
	if spare.ID == "" {
		return channel.Owner{}
	}
	seal := p.seal("bind", fmt.Sprintf("%q %q %d %q", spare.ID, owner.UID, owner.Attempt, owner.NameKey))
	return channel.Owner{UID: string(owner.UID), Attempt: owner.Attempt, NameKey: owner.NameKey, Seal: seal}
}

func (w *spareWatch) change(edit func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	edit()
}

func (w *spareWatch) current() (*intent.SpareLink, net.Conn, task.Owner) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.link, w.conn, w.owner
}

// run keeps the channel open until the watch is cancelled.
func (w *spareWatch) run() {
	defer w.binder.Close()
	for r := newRedial(w.early); w.ctx.Err() == nil; r.pause() {
		if r.ctx.Err() != nil {
			r = newRedial(w.ctx)
		}
		link, _, _ := w.current()
		address := net.JoinHostPort(link.Addresses[0], strconv.Itoa(int(w.pool.cfg.Port)))
		began := time.Now()
		conn, err := w.pool.dialControl(r.ctx, address, link.Spare.ClientToken(), channel.Owner{})
		if err != nil {
			continue
		}
		err = w.serve(conn)
		w.pool.cfg.Log.Debug("lost the channel to a spare", "task", w.arn, "error", err)
		if w.report(intent.SpareReport{}); time.Since(began) > lastRedial {
			r = newRedial(r.ctx)
		}
	}
}

// serve passes on a connection's reports until it fails. An agent repeats its report as its heartbeat.
func (w *spareWatch) serve(conn net.Conn) error {
	defer conn.Close()
	defer context.AfterFunc(w.ctx, func() { _ = conn.Close() })()
	w.change(func() { w.conn = conn })
	defer w.change(func() { w.conn = nil })
	w.binder.Wake()
	var last intent.SpareReport
	for {
		next, err := w.read(conn)
		if err != nil {
			return err
		}
		if next.Agent != nil && (last.Agent == nil || next.Owner != last.Owner || !slices.Equal(next.Agent.Present, last.Agent.Present)) {
			if err := w.limits.reports.Wait(w.ctx); err != nil {
				return err
			}
			last = next
			w.report(next)
		}
	}
}

// read keeps only what a spare may say, since the code in a task is not trusted.
func (w *spareWatch) read(conn net.Conn) (intent.SpareReport, error) {
	if err := errors.Join(w.limits.messages.Wait(w.ctx), conn.SetReadDeadline(time.Now().Add(silenceLimit))); err != nil {
		return intent.SpareReport{}, err
	}
	counted := &io.LimitedReader{R: conn, N: math.MaxInt64}
	message, err := channel.ReadFromAgent(counted)
	if err = errors.Join(err, w.limits.bytes.WaitN(w.ctx, int(math.MaxInt64-counted.N))); err != nil || message.Report == nil {
		return intent.SpareReport{}, err
	}
	sent := message.Report
	owner := task.Owner{UID: types.UID(sent.Owner.UID), Attempt: sent.Owner.Attempt, NameKey: sent.Owner.NameKey}
	if link, _, _ := w.current(); owner != (task.Owner{}) && !hmac.Equal([]byte(sent.Owner.Seal), []byte(w.pool.boundAs(link.Spare, owner).Seal)) {
		return intent.SpareReport{}, errFalseOwner
	}
	present := slices.Clone(sent.Present[:min(len(sent.Present), channel.MaxContainers)])
	return intent.SpareReport{Agent: &channel.Report{Seq: max(sent.Seq, 0), Revision: max(sent.Revision, 0), Present: present}, Owner: owner}, nil
}

func (w *spareWatch) report(report intent.SpareReport) {
	if link, _, _ := w.current(); w.ctx.Err() == nil {
		link.Report(report)
	}
}

func (w *spareWatch) sendBind() {
	if link, conn, owner := w.current(); conn != nil && owner != (task.Owner{}) {
		// After a failure the next connection asks again.
		_ = channel.Write(writer{ctx: w.ctx, conn: conn}, channel.ToSpare{Bind: w.pool.boundAs(link.Spare, owner)})
	}
}
