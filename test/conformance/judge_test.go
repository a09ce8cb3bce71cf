package main

import (
	"errors"
	"strings"
	"testing"
)

func TestJudge(t *testing.T) {
	all := []spec{{"a", nodeConformance}, {"b", nodeConformance}, {"c", dnsAndServices}}
	pass, fail, skip := result{outcome: passed}, result{failed, "timed\n\tout"}, result{skipped, "needs two nodes"}
	for name, c := range map[string]struct {
		chosen    []spec
		results   map[string]result
		listed    string
		breakdown error
		problems  []string
		lastLine  string
	}{
		"the listed spec fails": {
			chosen: all, results: map[string]result{"a": pass, "b": fail, "c": skip}, listed: "b",
			lastLine: "1 passed, 1 failed, 1 skipped",
		},
		"another spec fails": {
			chosen: all, results: map[string]result{"a": fail, "b": fail, "c": pass}, listed: "b",
			problems: []string{"Failed: a\n    timed out"}, lastLine: "1 passed, 2 failed, 0 skipped",
		},
		"the listed spec passes": {
			chosen: all, results: map[string]result{"a": pass, "b": pass, "c": pass}, listed: "b",
			problems: []string{"Listed, but passed"}, lastLine: "3 passed, 0 failed, 0 skipped",
		},
		"the listed spec skips itself": {
			chosen: all, results: map[string]result{"a": pass, "b": skip, "c": pass}, listed: "b",
			problems: []string{"Listed, but skipped"}, lastLine: "2 passed, 0 failed, 1 skipped",
		},
		"the listed spec is out of focus": {
			chosen: all[:1], results: map[string]result{"a": pass}, listed: "b",
			lastLine: "1 passed, 0 failed, 0 skipped",
		},
		"the listed spec is gone": {
			chosen: all[:1], results: map[string]result{"a": pass}, listed: "z",
			problems: []string{"no such spec"}, lastLine: "1 passed, 0 failed, 0 skipped",
		},
		"the listed spec has no result": {
			chosen: all, results: map[string]result{"a": pass, "c": pass}, listed: "b",
			problems: []string{"1 of 3 specs have no result"}, lastLine: "2 passed, 0 failed, 0 skipped",
		},
		"the node died as the listed spec failed": {
			chosen: all[1:2], results: map[string]result{"b": fail}, listed: "b", breakdown: errors.New("the node ended"),
			problems: []string{"broke off: the node ended"}, lastLine: "0 passed, 1 failed, 0 skipped",
		},
		"the sandbox did not start": {
			chosen: all, listed: "b", breakdown: errors.New("etcd ended"),
			problems: []string{"broke off: etcd ended", "3 of 3 specs have no result"}, lastLine: "0 passed, 0 failed, 0 skipped",
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := judge(all, c.chosen, c.results, map[string]string{c.listed: "a cause"}, c.breakdown)
			if len(v.problems) != len(c.problems) {
				t.Fatalf("got the problems %q, want %q", v.problems, c.problems)
			}
			for i, want := range c.problems {
				if !strings.Contains(v.problems[i], want) {
					t.Errorf("got the problem %q, want %q", v.problems[i], want)
				}
			}
			if !strings.HasSuffix(v.String(), "\n"+c.lastLine+"\n") {
				t.Errorf("want the last line %q in:\n%s", c.lastLine, v)
			}
		})
	}
}

func TestEachGroupHasItsCounts(t *testing.T) {
	all := []spec{{"a", dnsAndServices}, {"b", nodeConformance}, {"c", nodeConformance}}
	results := map[string]result{"a": {outcome: skipped}, "b": {outcome: passed}, "c": {outcome: failed}}
	const want = `The failures are exactly those that expected-failures.yaml expects.

[NodeConformance]:              1 passed, 1 failed, 0 skipped
DNS and Service [Conformance]:  0 passed, 0 failed, 1 skipped
1 passed, 1 failed, 1 skipped
`
	if got := judge(all, all, results, map[string]string{"c": "a cause"}, nil).String(); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
