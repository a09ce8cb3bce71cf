package agents

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/fence"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// writer gives each write its own deadline, so that a large volume needs only to keep moving.
// It closes a connection that it fails on, which makes the node dial again.
type writer struct {
	ctx  context.Context
	conn net.Conn
	// permit may be nil.
	permit *permit
}

func (w writer) Write(data []byte) (n int, err error) {
	if err = errors.Join(fence.Check(w.ctx), w.conn.SetWriteDeadline(time.Now().Add(writeTimeout))); err == nil {
		n, err = w.conn.Write(data)
	}
	if err != nil {
		_ = w.conn.Close()
	} else if w.permit != nil {
		w.permit.wrote(n)
	}
	return n, err
}

// write is for a connection that has no other writer yet, and is of no use without the message.
func (a *agent) write(conn net.Conn, message any) error {
	err := channel.Write(writer{ctx: a.ctx, conn: conn}, message)
	if err != nil {
		_ = conn.Close()
	}
	return err
}

func (a *agent) send(c *connection, message channel.ToAgent) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	return channel.Write(writer{ctx: a.ctx, conn: c.conn}, message)
}

func (a *agent) sendFrame(c *connection, frame []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	_, err := writer{ctx: a.ctx, conn: c.conn}.Write(frame)
	return err
}

func (a *agent) sendVolume(c *connection, held *permit, volume channel.Volume) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	return channel.WriteVolume(writer{a.ctx, c.conn, held}, volume)
}
