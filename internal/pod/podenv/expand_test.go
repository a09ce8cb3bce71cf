package podenv

import (
	"errors"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
)

var variables = map[string]string{"A": "1", "B": "$(A)", "EMPTY": "", "a b": "spaced"}

func lookup(name string) (string, bool) {
	value, ok := variables[name]
	return value, ok
}

func TestExpand(t *testing.T) {
	for text, want := range map[string]string{
		"": "", "plain": "plain", "$(A)": "1", "x$(A)y$(A)": "x1y1", "$(EMPTY)": "", "$(a b)": "spaced",
		"$(B)": "$(A)", "$(UNKNOWN)": "$(UNKNOWN)", "$()": "$()", "$(X$$)": "$(X$$)",
		"$$(A)": "$(A)", "$$$(A)": "$1", "$$$$(A)": "$$(A)", "a$$b": "a$b",
		"$A": "$A", "${A}": "${A}", "$": "$", "$(A": "$(A", "$(A$$": "$(A$", ")$(A": ")$(A",
		"$($(A))": "$($(A))", "$(A))": "1)", "$é$(A)": "$é1",
	} {
		if got, err := expand(text, lookup); err != nil || got != want {
			t.Errorf("expand(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestAnExpansionIsBounded(t *testing.T) {
	half := func(string) (string, bool) { return strings.Repeat("x", maxExpandedBytes/2), true }
	if got, err := expand("$(A)$(A)", half); err != nil || len(got) != maxExpandedBytes {
		t.Errorf("at the limit: %d bytes, %v", len(got), err)
	}
	if _, err := expand("$(A)$(A)!", half); !errors.Is(err, errTooLong) {
		t.Errorf("past the limit: %v", err)
	}
}

var grammar = regexp.MustCompile(`\$\$|\$\([^)]*\)`)

func checkProperties(t *testing.T, text string) {
	t.Helper()
	want := grammar.ReplaceAllStringFunc(text, func(match string) string {
		if match == "$$" {
			return "$"
		}
		if value, ok := lookup(match[2 : len(match)-1]); ok {
			return value
		}
		return match
	})
	if len(text) > maxExpandedBytes {
		return
	}
	if got, err := expand(text, lookup); err != nil || got != want {
		t.Fatalf("expand(%q) = %q, %v; the grammar gives %q", text, got, err, want)
	}
	if got, err := expand(strings.ReplaceAll(text, "$", "$$"), lookup); err != nil || got != text {
		t.Fatalf("escaping %q gave back %q, %v", text, got, err)
	}
}

func TestExpandAgreesWithTheGrammar(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"$", "$", "(", ")", "$(", "A", "B", "EMPTY", "é", "\n", "\xff"}
	for range 20_000 {
		var text strings.Builder
		for range random.IntN(12) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		checkProperties(t, text.String())
	}
}

func FuzzExpand(f *testing.F) {
	f.Add("$$(A) $(B) $(")
	f.Fuzz(checkProperties)
}
