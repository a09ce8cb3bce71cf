package streams

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// relay carries one command, attach or forwarded connection between a client and a launcher.
type relay struct {
	client *client
	stream *channel.Stream
	// ctx closes the stream when it ends, which ends the work in the task.
	ctx context.Context
	end context.CancelCauseFunc
}

// open starts the relay's work in the pod's task. The caller must end the relay.
func (s *Server) open(c *client, uid types.UID, kind string, request any) (*relay, error) {
	setup, cancel := context.WithTimeout(c.ctx, s.setup)
	defer cancel()
	conn, err := s.launchers.Dial(setup, uid, kind, request)
	if err != nil {
		if c.ctx.Err() != nil {
			return nil, context.Cause(c.ctx)
		}
		return nil, err
	}
	c.resetIdle()
	r := &relay{client: c, stream: channel.NewStream(conn)}
	r.ctx, r.end = context.WithCancelCause(c.ctx)
	context.AfterFunc(r.ctx, func() { _ = conn.Close() })
	return r, nil
}

// copyInput passes on all of from, and returns the error that ended it. What the task no
// longer wants is read and dropped, so that the client's other streams are not held up behind it.
func (r *relay) copyInput(from io.Reader, aliveCheck io.Writer) (err error) {
	for buffer, n := make([]byte, channel.MaxFrame), 0; err == nil; {
		if n, err = from.Read(buffer); n > 0 && r.send(buffer[:n], aliveCheck) == nil {
			r.client.resetIdle()
		}
	}
	return err
}

// sendInput passes on all of from, and then its end.
func (r *relay) sendInput(from io.Reader, aliveCheck io.Writer) {
	// Input that was cut short must not pass for complete.
	if errors.Is(r.copyInput(from, aliveCheck), io.EOF) && r.client.disconnected.Err() == nil {
		_ = r.send(nil, aliveCheck)
	} else {
		r.end(errClientGone)
	}
}

// send waits for the task to take data. Meanwhile nothing reads the client's
// connection, so only an empty write to aliveCheck can show that it has closed.
func (r *relay) send(data []byte, aliveCheck io.Writer) error {
	for r.ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(r.ctx, r.client.aliveCheckEvery)
		err := r.stream.SendInput(ctx, data)
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		_, _ = aliveCheck.Write(nil)
	}
	return r.ctx.Err()
}

func (r *relay) sendSizes(sizes <-chan channel.Size) {
	for size := range sizes {
		_ = r.stream.SendJSON(channel.FrameResize, size)
	}
}

// receive passes output on until the task says how the stream ended. A refusal is an error.
func (r *relay) receive(output, errorOutput io.Writer, endOutput func()) (channel.End, error) {
	for {
		kind, payload, err := r.stream.Receive()
		switch {
		case r.ctx.Err() != nil:
			return channel.End{}, context.Cause(r.ctx)
		case err != nil:
			return channel.End{}, fmt.Errorf("lost the connection to the pod's launcher, whose task may have stopped: %w", err)
		case kind == channel.FrameEnd:
			return readEnd(payload)
		case kind == channel.FrameOutput && len(payload) == 0:
			endOutput()
		case kind == channel.FrameOutput:
			_, err = output.Write(payload)
			r.client.resetIdle()
		case kind == channel.FrameErrors:
			_, err = errorOutput.Write(payload)
			r.client.resetIdle()
		}
		if err != nil {
			return channel.End{}, errClientGone
		}
	}
}

func readEnd(payload []byte) (end channel.End, err error) {
	if json.Unmarshal(payload, &end) != nil {
		return end, errors.New("the pod's launcher sent a result that is not valid")
	}
	if end.Refusal != "" {
		return end, errors.New(end.Refusal)
	}
	return end, nil
}
