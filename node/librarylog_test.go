package node

import (
	"context"
	"log/slog"
	"strings"
	"testing"

	vkslog "github.com/virtual-kubelet/virtual-kubelet/log/slog"
)

func TestTheLibrarysLogEndsWithTheTerm(t *testing.T) {
	var out strings.Builder
	term, end := context.WithCancel(t.Context())
	log := vkslog.FromSlog(slog.New(untilDone{slog.NewTextHandler(&out, nil), term})).WithError(context.Canceled)
	log.Error("during")
	end()
	log.Error("afterwards")
	if got := out.String(); !strings.Contains(got, "during") || strings.Contains(got, "afterwards") {
		t.Errorf("logged %q", got)
	}
}
