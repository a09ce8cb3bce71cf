package node

import (
	"context"
	"log/slog"
)

// untilDone is a log that ends with a context. The library's node controller
// outlives its term, and would report each call that the term's end cut short.
type untilDone struct {
	slog.Handler
	term context.Context
}

func (h untilDone) Enabled(ctx context.Context, level slog.Level) bool {
	return h.term.Err() == nil && h.Handler.Enabled(ctx, level)
}

func (h untilDone) WithAttrs(attrs []slog.Attr) slog.Handler {
	return untilDone{h.Handler.WithAttrs(attrs), h.term}
}

func (h untilDone) WithGroup(name string) slog.Handler {
	return untilDone{h.Handler.WithGroup(name), h.term}
}
