package quantity

import (
	"errors"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{"250m": "250m", "1.5Gi": "1536Mi", "1E": "1E", "1e-9999": "1e-9", "1e000003": "1e000003"} {
		if got, err := Parse(text); err != nil || got.String() != want {
			t.Errorf("%s: got %v, %v", text, &got, err)
		}
	}
	// The parser wraps 3294967297 round to -999999999.
	for _, text := range []string{"1e-999999999", "+.1E+10000", "e999999999", "1e3294967297", "\u00a01e-99999\n", strings.Repeat("7", 1001) + "Ki", "0." + strings.Repeat("0", 1000) + "1"} {
		if _, err := Parse(text); !errors.Is(err, ErrExtreme) {
			t.Errorf("%.40q: got %v", text, err)
		}
	}
}
