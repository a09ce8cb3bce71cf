// Package runlog keeps the log of one run of a container inside its task. The shim's Sender
// stamps the output, and the agent's Log holds the newest of it on disk and serves it to the node.
package runlog

import (
	"bufio"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// MaxSize is the most disk that a Log takes. It is the size at which a kubelet rotates a log.
const MaxSize = 10 << 20

const keptBlocks = MaxSize / channel.LogBlockSize

// Log is a ring of blocks in one file. Its writer never waits for a reader, and overwrites what a slow one has yet to fetch.
type Log struct {
	file *os.File

	mu     sync.Mutex
	newest int64
	// sizes has the length of the block at each place in the ring.
	sizes [keptBlocks]int
	state channel.LogState
	// changed closes at the next change. It is nil while nobody waits, so that a log with no reader makes no garbage.
	changed chan struct{}
}

// Create makes an empty log on the file system of dir. Its file has no name, so the disk is freed when it closes.
func Create(dir string) (*Log, error) {
	file, err := os.CreateTemp(dir, "log")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &Log{file: file}, nil
}

// Close drops the log. Those who read or write it then fail.
func (l *Log) Close() { _ = l.file.Close() }

// Receive keeps what a Sender sends. After an error, such as a full disk, the log is broken.
func (l *Log) Receive(from io.Reader) error {
	err := l.receive(bufio.NewReaderSize(from, channel.LogRecordHeader+channel.MaxLogText))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state = channel.LogEnded; err != nil {
		l.state = channel.LogBroken
	}
	l.announce()
	return err
}

func (l *Log) receive(from *bufio.Reader) error {
	for {
		header, err := from.Peek(channel.LogRecordHeader)
		if err != nil || channel.LogTextSize(header) == 0 {
			return err
		}
		// This fails for a record over the limit, which is the buffer's size.
		record, err := from.Peek(channel.LogRecordHeader + channel.LogTextSize(header))
		if err != nil {
			return err
		}
		if err := l.append(record); err != nil {
			return err
		}
		_, _ = from.Discard(len(record))
	}
}

func (l *Log) append(record []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.sizes[l.newest%keptBlocks]+len(record) > channel.LogBlockSize {
		l.newest++
		l.sizes[l.newest%keptBlocks] = 0
	}
	size := &l.sizes[l.newest%keptBlocks]
	if _, err := l.file.WriteAt(record, position(l.newest, *size)); err != nil {
		return err
	}
	*size += len(record)
	l.announce()
	return nil
}

func position(block int64, offset int) int64 {
	return block%keptBlocks*channel.LogBlockSize + int64(offset)
}

func (l *Log) announce() {
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
}

// fetch returns a whole block, or the nearest that the log has.
func (l *Log) fetch(block int64) (channel.LogPage, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if block < 0 || block > l.newest {
		block = l.newest
	}
	return l.read(max(block, l.newest-keptBlocks+1), 0)
}

// after returns what the newest block has beyond the page last, and a channel that closes at the next change.
func (l *Log) after(last channel.LogPage) (channel.LogPage, <-chan struct{}, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	offset := 0
	if last.Block == l.newest {
		offset = last.Offset + len(last.Records)
	}
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	page, err := l.read(l.newest, offset)
	return page, l.changed, err
}

func (l *Log) read(block int64, offset int) (channel.LogPage, error) {
	page := channel.LogPage{Block: block, Offset: offset, Records: make([]byte, l.sizes[block%keptBlocks]-offset), State: l.state}
	if block < l.newest {
		page.State = channel.LogContinued
	}
	_, err := l.file.ReadAt(page.Records, position(block, offset))
	return page, err
}
