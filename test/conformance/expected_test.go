package main

import (
	"strings"
	"testing"
)

func TestTheCheckedInListParses(t *testing.T) {
	if _, err := parseExpected(expectedFailures); err != nil {
		t.Fatal(err)
	}
}

func TestABadListIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`[{specs: [a]}]`: "entry 1 needs both",
		`[{cause: x, specs: [a]}, {cause: " ", specs: [b]}]`: "entry 2 needs both",
		`[{cause: x}]`: "entry 1 needs both",
		`[{cause: x, specs: [a]}, {cause: z, specs: [a]}]`: `"a" is listed twice`,
		`[{cause: x, spec: [a]}]`:                          `unknown field "spec"`,
	} {
		if _, err := parseExpected([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
