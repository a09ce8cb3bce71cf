package channel

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
)

// A pod's files may be large. What a task sends is kept small, since the node holds thousands of channels.
const (
	MaxToAgent = 32 << 20
	MaxToNode  = 256 << 10
)

// Write sends one message: its length in four bytes, then its JSON. It makes a
// single write, so goroutines may share a connection that is safe for that.
func Write(w io.Writer, message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return fmt.Errorf("encode message: %w", err)
	}
	if len(body) > MaxToAgent {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", len(body), MaxToAgent)
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(body)), uint32(len(body))), body...))
	return err
}

// Read receives one message of at most limit bytes, and reads nothing past it.
func Read(r io.Reader, limit int, message any) error {
	var header [4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return err
	}
	size := binary.BigEndian.Uint32(header[:])
	if int64(size) > int64(limit) {
		return fmt.Errorf("a message of %d bytes is over the limit of %d", size, limit)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return err
	}
	if json.Unmarshal(body, message) != nil {
		// The decoder's own error could quote a Secret.
		return fmt.Errorf("a message of %d bytes is not valid", size)
	}
	return nil
}

// WireSize is an upper bound on the bytes of a message that carries only this volume.
// It encodes nothing, so that a volume can be refused before it costs memory.
func (v Volume) WireSize() int {
	// JSON can spell one byte of a name with six. The rest covers keys, numbers and the stamp.
	const escaped, perFile, perVolume = 6, 96, 512
	size := perVolume + escaped*len(v.Name)
	for _, file := range v.Files {
		size += perFile + escaped*len(file.Path) + base64.StdEncoding.EncodedLen(len(file.Data))
	}
	for _, dir := range v.Dirs {
		size += escaped * (len(dir) + 1)
	}
	return size
}
