package vk

import (
	"context"
	"log/slog"
	"strings"
	"testing"
)

func TestTheLibrarysLogEndsWithTheTerm(t *testing.T) {
	var out strings.Builder
	term, end := context.WithCancel(t.Context())
	log := logUntilDone(term, slog.New(slog.NewTextHandler(&out, nil))).WithError(context.Canceled)
	log.Error("during")
	end()
	log.Error("afterwards")
	if got := out.String(); !strings.Contains(got, "during") || strings.Contains(got, "afterwards") {
		t.Errorf("logged %q", got)
	}
}
