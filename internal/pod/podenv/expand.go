package podenv

import (
	"errors"
	"strings"
)

// maxExpandedBytes bounds one result. Linux refuses to start a program with a longer
// argument or variable, and a chain of references can double at every step.
const maxExpandedBytes = 128 << 10

var (
	errTooLong         = errors.New("expands to more than 128 KiB, the most that Linux allows")
	errTooLongTogether = errors.New("together they expand to more than 2 MiB; refer to fewer or shorter variables")
)

// expand replaces each $(NAME) that lookup knows, and each $$ with $, as Kubernetes does.
// Everything else stays as written, and replacements are not scanned again.
func expand(text string, lookup func(name string) (string, bool)) (string, error) {
	var out strings.Builder
	// Knowing the last bracket keeps a run of unclosed references linear.
	lastClose := strings.LastIndexByte(text, ')')
	for at := 0; at < len(text); {
		rest := text[at:]
		var piece string
		switch {
		case strings.HasPrefix(rest, "$$"):
			piece = "$"
			at += 2
		case strings.HasPrefix(rest, "$(") && at < lastClose:
			end := strings.IndexByte(rest, ')')
			piece = rest[:end+1]
			if value, ok := lookup(rest[2:end]); ok {
				piece = value
			}
			at += end + 1
		default:
			piece = rest
			if next := strings.IndexByte(rest[1:], '$'); next >= 0 {
				piece = rest[:next+1]
			}
			at += len(piece)
		}
		if out.Len()+len(piece) > maxExpandedBytes {
			return "", errTooLong
		}
		out.WriteString(piece)
	}
	return out.String(), nil
}

// Expander expands a list of texts, and bounds them together, since a few bytes in each can name a large variable.
type Expander struct{ bytes int }

// Expand replaces the $(NAME) references in the list's next text.
func (e *Expander) Expand(text string, lookup func(name string) (string, bool)) (string, error) {
	if e.bytes > maxBytes {
		return "", errTooLongTogether
	}
	result, err := expand(text, lookup)
	if e.bytes += len(result); err != nil {
		e.bytes += maxExpandedBytes
	}
	return result, err
}
