// Package clientlog sends the log of Kubernetes' libraries to the node's own, without what is no fault of the node.
package clientlog

import (
	"context"
	"errors"
	"io"
	"log/slog"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/fargate-kubelet/fargate-kubelet/internal/logfilter"
)

// Route sends client-go's log to out. It drops reports of work that the node itself cancelled,
// such as the watch of a deleted pod's Secret, or anything at the end of a term of leadership.
func Route(out io.Writer, level slog.Level) {
	// At debug level client-go would log whole requests.
	handler := slog.NewJSONHandler(out, &slog.HandlerOptions{Level: max(level, slog.LevelInfo)})
	klog.SetSlogLogger(slog.New(logfilter.Drop(handler, isCancellation)))
	// A context that ends with a cause gives errors that do not show the cancellation.
	for i, handle := range utilruntime.ErrorHandlers {
		utilruntime.ErrorHandlers[i] = func(ctx context.Context, err error, message string, values ...any) {
			if !errors.Is(ctx.Err(), context.Canceled) {
				handle(ctx, err, message, values...)
			}
		}
	}
	rest.SetDefaultWarningHandlerWithContext(unexpectedWarnings{})
}

// unexpectedWarnings logs the API server's warnings, but for the one that an older server gives at each
// write of the Node. The field is sent regardless, so that it takes effect when the cluster is upgraded.
type unexpectedWarnings struct{ rest.WarningLogger }

func (w unexpectedWarnings) HandleWarningHeaderWithContext(ctx context.Context, code int, agent, text string) {
	if text != `unknown field "status.declaredFeatures"` {
		w.WarningLogger.HandleWarningHeaderWithContext(ctx, code, agent, text)
	}
}

func isCancellation(record slog.Record) (cancelled bool) {
	record.Attrs(func(attr slog.Attr) bool {
		err, _ := attr.Value.Any().(error)
		cancelled = errors.Is(err, context.Canceled)
		return !cancelled
	})
	return cancelled
}
