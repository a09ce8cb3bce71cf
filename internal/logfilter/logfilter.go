// Package logfilter keeps some of a library's records out of the log.
package logfilter

import (
	"context"
	"log/slog"
)

// Drop returns a handler that passes records on to next, except those that unwanted picks.
func Drop(next slog.Handler, unwanted func(slog.Record) bool) slog.Handler {
	return filter{next, unwanted}
}

type filter struct {
	slog.Handler
	unwanted func(slog.Record) bool
}

func (f filter) Handle(ctx context.Context, record slog.Record) error {
	if f.unwanted(record) {
		return nil
	}
	return f.Handler.Handle(ctx, record)
}

func (f filter) WithAttrs(attrs []slog.Attr) slog.Handler {
	return filter{f.Handler.WithAttrs(attrs), f.unwanted}
}

func (f filter) WithGroup(name string) slog.Handler {
	return filter{f.Handler.WithGroup(name), f.unwanted}
}
