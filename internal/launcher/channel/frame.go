package channel

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
)

// A pod's files may be large. What a task sends is kept small, since the node holds thousands of channels.
const (
	MaxToAgent = 32 << 20
	MaxToNode  = 256 << 10
)

// ErrTooLarge means that nothing of a message was written, so that its connection can go on.
var ErrTooLarge = errors.New("over the limit of 32 MiB for one message to the task")

func tooLarge(size int) error { return fmt.Errorf("%d bytes are %w", size, ErrTooLarge) }

// Write sends one message: its length in four bytes, then its JSON. It makes a
// single write, so goroutines may share a connection that is safe for that.
func Write(w io.Writer, message any) error {
	frame, err := Encode(message)
	if err == nil {
		_, err = w.Write(frame)
	}
	return err
}

// Encode returns what Write would send, for a message that goes to many.
func Encode(message any) ([]byte, error) {
	body, err := json.Marshal(message)
	if err != nil {
		return nil, fmt.Errorf("encode message: %w", err)
	}
	if len(body) > MaxToAgent {
		return nil, tooLarge(len(body))
	}
	return append(binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(body)), uint32(len(body))), body...), nil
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

// The longest lists in a message to the node.
const (
	MaxEvents = 32
	// MaxContainers is above the ten containers that ECS allows a task.
	MaxContainers = 16
	// MaxReverse also bounds the addresses that wait for an answer.
	MaxReverse = 256
)

// ReadFromAgent reads one message, and drops the entries of each list that are past its limit.
// Those are never decoded, since three bytes of JSON can make an entry of a hundred bytes.
func ReadFromAgent(r io.Reader) (ToNode, error) {
	// These fields hide the embedded ones, and the decoder skips what an array has no room for.
	var wire struct {
		ToNode
		Report *struct {
			Report
			Containers [MaxContainers]*ContainerReport `json:"containers"`
		} `json:"report"`
		Events [MaxEvents]*Event `json:"events"`
		Usage  *struct {
			Containers [MaxContainers]*ContainerUsage `json:"containers"`
		} `json:"usage"`
		Interest *struct {
			Subscribe   [MaxSubscriptions]*ServiceName `json:"subscribe"`
			Unsubscribe [MaxSubscriptions]*ServiceName `json:"unsubscribe"`
			Reverse     [MaxReverse]*netip.Addr        `json:"reverse"`
		} `json:"interest"`
	}
	if err := Read(r, MaxToNode, &wire); err != nil {
		return ToNode{}, err
	}
	message := wire.ToNode
	message.Events = present(wire.Events[:])
	if wire.Report != nil {
		message.Report = new(wire.Report.Report)
		message.Report.Containers = present(wire.Report.Containers[:])
	}
	if wire.Usage != nil {
		message.Usage = &Usage{Containers: present(wire.Usage.Containers[:])}
	}
	if i := wire.Interest; i != nil {
		message.Interest = &Interest{Subscribe: present(i.Subscribe[:]), Unsubscribe: present(i.Unsubscribe[:]), Reverse: present(i.Reverse[:])}
	}
	return message, nil
}

func present[T any](entries []*T) (list []T) {
	for _, entry := range entries {
		if entry != nil {
			list = append(list, *entry)
		}
	}
	return list
}
