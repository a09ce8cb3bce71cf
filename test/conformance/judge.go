package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

type outcome string

const (
	passed  outcome = "passed"
	failed  outcome = "failed"
	skipped outcome = "skipped"
)

// result is how a spec ended.
type result struct {
	outcome outcome
	// message is the spec's own reason to fail or skip.
	message string
}

type counts map[outcome]int

func (c counts) String() string {
	return fmt.Sprintf("%d passed, %d failed, %d skipped", c[passed], c[failed], c[skipped])
}

// verdict is good if it has no problems. Its counts of failures include the expected ones.
type verdict struct {
	problems []string
	byGroup  map[string]counts
	total    counts
}

// judge compares the results of the chosen specs with the expected failures, which may name any of all.
// A breakdown is why the run broke off.
func judge(all, chosen []spec, results map[string]result, expected map[string]string, breakdown error) verdict {
	v := verdict{byGroup: map[string]counts{}, total: counts{}}
	problem := func(format string, args ...any) { v.problems = append(v.problems, fmt.Sprintf(format, args...)) }
	unfinished := 0
	for _, s := range chosen {
		r, finished := results[s.Name]
		if !finished {
			unfinished++
			continue
		}
		if v.byGroup[s.Group] == nil {
			v.byGroup[s.Group] = counts{}
		}
		v.byGroup[s.Group][r.outcome]++
		v.total[r.outcome]++
		switch listed := expected[s.Name] != ""; {
		case r.outcome == failed && !listed:
			problem("Failed: %s\n    %s", s.Name, excerpt(r.message))
		case r.outcome != failed && listed:
			problem("Listed, but %s, so take it out of %s: %s", r.outcome, expectedFile, s.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(expected)) {
		if !slices.ContainsFunc(all, func(s spec) bool { return s.Name == name }) {
			problem("Listed, but no such spec is run, so rename it in %s or take it out: %s", expectedFile, name)
		}
	}
	if breakdown != nil {
		problem("The run broke off: %v", breakdown)
	}
	if unfinished > 0 {
		problem("%d of %d specs have no result.", unfinished, len(chosen))
	}
	return v
}

// excerpt fits a message, which may hold a whole pod, on a line or two.
func excerpt(message string) string {
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(message), " "))
}

// String ends with the total.
func (v verdict) String() string {
	var text strings.Builder
	for _, problem := range v.problems {
		fmt.Fprintln(&text, problem)
	}
	if len(v.problems) == 0 {
		fmt.Fprintf(&text, "The failures are exactly those that %s expects.\n", expectedFile)
	}
	fmt.Fprintln(&text)
	for _, group := range groups {
		if c := v.byGroup[group]; c != nil {
			fmt.Fprintf(&text, "%-31s %s\n", group+":", c)
		}
	}
	fmt.Fprintln(&text, v.total)
	return text.String()
}
