package channel

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
)

// volumeBuffer is all the memory that a volume's encoding holds while its reader stalls.
const volumeBuffer = 32 << 10

// WriteVolume sends a ToAgent that carries one volume. Unlike Write it makes many
// writes and no copy of the files, so the caller must keep other writers away.
func WriteVolume(w io.Writer, v Volume) error {
	size := 0
	v.encode(func(text []byte) { size += len(text) }, func(data []byte) { size += base64.StdEncoding.EncodedLen(len(data)) })
	if size > MaxToAgent {
		return tooLarge(size)
	}
	// The buffer keeps its first error for Flush.
	out := bufio.NewWriterSize(w, min(4+size, volumeBuffer))
	write := func(text []byte) { _, _ = out.Write(text) }
	write(binary.BigEndian.AppendUint32(nil, uint32(size)))
	v.encode(write, func(data []byte) {
		encoder := base64.NewEncoder(base64.StdEncoding, out)
		_, _ = encoder.Write(data)
		_ = encoder.Close()
	})
	return out.Flush()
}

// encode produces the message in pieces, in order. It gives text the pieces of JSON,
// and data each file's content, which the caller must put in base64.
func (v Volume) encode(text, data func([]byte)) {
	// split encodes a value around one of its fields. Inside a string, the quotes of the key would be escaped.
	split := func(value any, field string) (before, after []byte) {
		// Volumes have nothing that cannot be encoded.
		whole, _ := json.Marshal(value)
		before, after, _ = bytes.Cut(whole, []byte(field))
		return before, after
	}
	files := v.Files
	v.Files = []File{{}}
	head, tail := split(ToAgent{Volumes: []Volume{v}}, `{"path":"","data":null,"mode":0}`)
	text(head)
	for i, file := range files {
		if i > 0 {
			text([]byte(","))
		}
		content := file.Data
		file.Data = nil
		before, after := split(file, `"data":null`)
		text(before)
		text([]byte(`"data":"`))
		data(content)
		text([]byte(`"`))
		text(after)
	}
	text(tail)
}

// Digest is a hash of what the volume puts on disk, and so leaves out the stamp and which files are secret.
func (v Volume) Digest() [sha256.Size]byte {
	id := func(n *int64) int64 {
		if n == nil {
			return -1
		}
		return *n
	}
	hash := sha256.New()
	fmt.Fprintf(hash, "%q %t %d %q %d", v.Name, v.Scratch, id(v.Group), v.Dirs, v.LateDirs)
	for _, file := range v.Files {
		fmt.Fprintf(hash, "%q %d %d %d:", file.Path, file.Mode, id(file.Owner), len(file.Data))
		hash.Write(file.Data)
	}
	return [sha256.Size]byte(hash.Sum(nil))
}

// Secrets returns the content of each file that is marked Secret.
func (v Volume) Secrets() (values [][]byte) {
	for _, file := range v.Files {
		if file.Secret {
			values = append(values, file.Data)
		}
	}
	return values
}
