package agents

import (
	"errors"
	"net"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/fence"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// writer gives each write its own deadline, so that a large volume needs only to keep moving.
// It closes a connection that it fails on, which sets the link dialling again.
type writer struct {
	link *link
	conn net.Conn
	// turn may be nil.
	turn *turn
}

func (w writer) Write(data []byte) (n int, err error) {
	if err = errors.Join(fence.Check(w.link.ctx), w.conn.SetWriteDeadline(time.Now().Add(writeTimeout))); err == nil {
		n, err = w.conn.Write(data)
	}
	if err != nil {
		_ = w.conn.Close()
	} else if w.turn != nil {
		w.turn.wrote(n)
	}
	return n, err
}

// write is for a connection that has no other writer yet, and is of no use without the message.
func (l *link) write(conn net.Conn, message any) error {
	err := channel.Write(writer{link: l, conn: conn}, message)
	if err != nil {
		_ = conn.Close()
	}
	return err
}

func (l *link) send(s *session, message channel.ToAgent) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return channel.Write(writer{link: l, conn: s.conn}, message)
}

func (l *link) sendVolume(s *session, t *turn, volume channel.Volume) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	return channel.WriteVolume(writer{l, s.conn, t}, volume)
}
