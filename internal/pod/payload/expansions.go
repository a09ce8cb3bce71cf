package payload

import (
	"errors"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv/expand"
)

const maxExpandedBytes = 2 << 20

var errExpandedTooFar = errors.New("together they expand to more than 2 MiB; refer to fewer or shorter variables")

// expansions bounds a list of texts as a whole, since each few bytes of one can name a large variable.
type expansions struct{ bytes int }

func (e *expansions) expand(text string, lookup func(name string) (string, bool)) (string, error) {
	if e.bytes > maxExpandedBytes {
		return "", errExpandedTooFar
	}
	result, err := expand.String(text, lookup)
	if e.bytes += len(result); err != nil {
		e.bytes += expand.MaxBytes
	}
	return result, err
}
