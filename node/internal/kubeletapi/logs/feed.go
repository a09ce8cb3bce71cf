package logs

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

const (
	// taskTimeout bounds a dial, and the answer to a fetch.
	taskTimeout  = 10 * time.Second
	silenceLimit = 2 * channel.Heartbeat
	// newsPerSecond is twice what an honest agent sends.
	newsPerSecond = 200
)

var errBadPage = errors.New("the pod's launcher sent a page of the log that does not fit")

// feeds has a feed for each run whose log someone is reading from its task.
type feeds struct {
	dial func(context.Context, types.UID, task.ContainerID) (net.Conn, error)

	mu   sync.Mutex
	open map[feedKey]*feed
}

type feedKey struct {
	pod types.UID
	run task.ContainerID
}

// feed is the one connection that all readers of a run's log share. It holds two blocks, and waits for no reader.
type feed struct {
	// alive ends when the connection fails, or the last reader leaves.
	alive context.Context
	end   context.CancelCauseFunc
	// readers is guarded by the lock of feeds.
	readers int
	// idle has the connection while no fetch is using it.
	idle    chan net.Conn
	fetched chan channel.LogPage
	// lastFetched belongs to whoever took the connection. It serves the many followers that leave a block together.
	lastFetched channel.LogPage

	mu     sync.Mutex
	newest channel.LogPage
	// changed is closed and replaced at each change of newest.
	changed chan struct{}
}

func (all *feeds) join(key feedKey) (f *feed, leave func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if f = all.open[key]; f == nil || f.alive.Err() != nil {
		f = &feed{idle: make(chan net.Conn, 1), fetched: make(chan channel.LogPage), changed: make(chan struct{})}
		f.alive, f.end = context.WithCancelCause(context.Background())
		all.open[key] = f
		go func() { f.end(all.connect(f, key)) }()
	}
	f.readers++
	return f, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		if f.readers--; f.readers == 0 {
			f.end(nil)
			if all.open[key] == f {
				delete(all.open, key)
			}
		}
	}
}

// connect returns when the feed's connection ends.
func (all *feeds) connect(f *feed, key feedKey) error {
	ctx, cancel := context.WithTimeout(f.alive, taskTimeout)
	conn, err := all.dial(ctx, key.pod, key.run)
	if cancel(); err != nil {
		return err
	}
	context.AfterFunc(f.alive, func() { _ = conn.Close() })
	f.idle <- conn
	for pace := rate.NewLimiter(newsPerSecond, newsPerSecond); err == nil; {
		var page channel.LogPage
		if err := errors.Join(conn.SetReadDeadline(time.Now().Add(silenceLimit)), channel.Read(conn, 2*channel.LogBlockSize, &page)); err != nil {
			return err
		}
		if !page.Fetched {
			err = errors.Join(f.takeNews(page), pace.Wait(f.alive))
			continue
		}
		select {
		case f.fetched <- page:
		case <-f.alive.Done():
		}
	}
	return err
}

func (f *feed) takeNews(page channel.LogPage) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	var known []byte
	if page.Block == f.newest.Block {
		known = f.newest.Records
	}
	if page.Offset != len(known) || page.Offset+len(page.Records) > channel.LogBlockSize {
		return errBadPage
	}
	// Readers look no further than the length that they were given, so the array may grow in place.
	f.newest = channel.LogPage{Block: page.Block, Records: append(known, page.Records...), State: page.State}
	close(f.changed)
	f.changed = make(chan struct{})
	return nil
}

// fetch asks the task for a block.
func (f *feed) fetch(ctx context.Context, block int64) (channel.LogPage, error) {
	var conn net.Conn
	select {
	case conn = <-f.idle:
		defer func() { f.idle <- conn }()
	case <-f.alive.Done():
		return channel.LogPage{}, context.Cause(f.alive)
	case <-ctx.Done():
		return channel.LogPage{}, ctx.Err()
	}
	if f.lastFetched.Block == block && f.lastFetched.State == channel.LogContinued {
		return f.lastFetched, nil
	}
	// The answer is awaited even if this reader leaves, or the next would take it for its own.
	defer time.AfterFunc(taskTimeout, func() { f.end(context.DeadlineExceeded) }).Stop()
	if err := channel.Write(conn, channel.LogFetch{Block: block}); err != nil {
		f.end(err)
	}
	select {
	case f.lastFetched = <-f.fetched:
		return f.lastFetched, nil
	case <-f.alive.Done():
		return channel.LogPage{}, context.Cause(f.alive)
	}
}

// await returns a block once it has more than offset bytes, or can grow no more. It returns a later one if that has been dropped.
func (f *feed) await(ctx context.Context, block int64, offset int) (channel.LogPage, error) {
	for {
		// This comes first, so that the last news before a failure is not missed.
		failure := context.Cause(f.alive)
		f.mu.Lock()
		newest, changed := f.newest, f.changed
		f.mu.Unlock()
		switch {
		case newest.Block > block:
			return f.fetch(ctx, block)
		case newest.Block == block && (len(newest.Records) > offset || newest.State != channel.LogOpen):
			return newest, nil
		case failure != nil:
			return channel.LogPage{}, failure
		}
		select {
		case <-changed:
		case <-f.alive.Done():
		case <-ctx.Done():
			return channel.LogPage{}, context.Cause(ctx)
		}
	}
}
