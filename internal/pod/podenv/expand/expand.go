// Package expand substitutes $(VAR) references as Kubernetes does. It imports
// only the standard library, so that it can be linked into a small static binary.
package expand

import (
	"errors"
	"strings"
)

// MaxBytes bounds one result. Linux refuses to start a program with a longer
// argument or variable, and a chain of references can double at every step.
const MaxBytes = 128 << 10

// errTooLong is returned for a result over MaxBytes.
var errTooLong = errors.New("expands to more than 128 KiB, the most that Linux allows")

// String replaces each $(NAME) that lookup knows, and each $$ with $.
// Everything else stays as written, and replacements are not scanned again.
func String(text string, lookup func(name string) (string, bool)) (string, error) {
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
		if out.Len()+len(piece) > MaxBytes {
			return "", errTooLong
		}
		out.WriteString(piece)
	}
	return out.String(), nil
}
