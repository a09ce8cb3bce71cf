package main

import "testing"

func TestOnlyASpecsOwnVerdictIsAResult(t *testing.T) {
	for _, c := range []struct {
		state, message string
		want           outcome
	}{
		{"passed", "", passed},
		{"failed", "expected 1", failed},
		{"panicked", "Test Panicked", failed},
		{"skipped", "needs two nodes", skipped},
		{"skipped", "", ""},
		{"interrupted", "Interrupted by User", ""},
		{"timedout", "A suite timeout occurred", ""},
	} {
		report := specReport{State: c.state}
		report.Failure.Message = c.message
		if got, err := resultOf(report); got.outcome != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s, %q: got %q and %v, want %q", c.state, c.message, got.outcome, err, c.want)
		}
	}
}
