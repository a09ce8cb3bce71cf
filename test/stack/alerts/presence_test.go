//go:build stack

package alerts

import (
	"fmt"
	"strings"
	"testing"
)

// In these tests the leader dies at second died, and a value is known for every step seconds.
const died, step, end = 300, 5, 700

// timeline gives a series' value at a second: a number, or "stale" if a scrape does not find it.
type timeline func(second int) string

func changes(before string, at int, after string) timeline {
	return func(second int) string {
		if second < at {
			return before
		}
		return after
	}
}

// scraped is a replica as a scrape every so many seconds, from second first on, sees it.
func scraped(every, first int, series map[string]timeline) replica {
	r := replica{}
	for name, valueAt := range series {
		var values []string
		for second := 0; second <= end; second += step {
			if second%every == first {
				values = append(values, valueAt(second))
			} else {
				values = append(values, "_")
			}
		}
		r[name] = strings.Join(values, " ")
	}
	return r
}

// timedTest wants no alert up to second quiet, and from second by to the end the given one alone, if any.
func timedTest(name string, replicas []replica, quiet, by int, alert string) object {
	test := unitTest(name, map[string][]replica{"a": replicas}, nil)
	const firing = `count by (alertname) (ALERTS{alertstate="firing"})`
	checks := []object{{"eval_time": fmt.Sprint(quiet, "s"), "expr": "count_over_time(" + firing + "[1h:5s])", "exp_samples": []object{}}}
	for second := by; alert != "" && second <= end; second += 4 * step {
		checks = append(checks, object{"eval_time": fmt.Sprint(second, "s"), "expr": firing,
			"exp_samples": []object{{"value": 1, "labels": fmt.Sprintf(`{alertname=%q}`, alertPrefix+alert)}}})
	}
	test["interval"], test["promql_expr_test"] = fmt.Sprint(step, "s"), checks
	return test
}

func TestALostNodePagesSoonAndAFailoverNever(t *testing.T) {
	var tests []object
	// Seconds from the death to the page, at the latest, by scrape interval.
	for every, within := range map[int]struct{ noLeader, absent int }{10: {40, 40}, 15: {150, 195}, 30: {150, 210}, 60: {150, 240}} {
		for first := 0; first < every; first += max(step, every/4/step*step) {
			name := fmt.Sprintf("scraped every %d s from %d: ", every, first)
			always := func(value string) timeline { return changes(value, 0, value) }
			// Scraped at the moment of its death, so that the gap is at its longest.
			dead := scraped(every, 0, map[string]timeline{up: changes("1", died, "0"), leader: changes("1", died, "stale")})
			standby := func(leads timeline) replica {
				return scraped(every, first, map[string]timeline{up: always("1"), leader: leads})
			}
			restarting := func(value string) timeline {
				return func(second int) string { return changes(changes("1", died, value)(second), died+15, "1")(second) }
			}
			gone := scraped(every, first, map[string]timeline{up: changes("1", died, "stale"), leader: changes("1", died, "stale")})
			tests = append(tests,
				timedTest(name+"a failover", []replica{dead, standby(changes("0", died+15, "1"))}, end, 0, ""),
				timedTest(name+"a lone replica restarts", []replica{scraped(every, first, map[string]timeline{up: restarting("0"), leader: restarting("stale")})}, end, 0, ""),
				timedTest(name+"a first start takes two minutes", []replica{scraped(every, first, map[string]timeline{up: changes("0", 115, "1"), leader: changes("stale", 115, "1")})}, end, 0, ""),
				timedTest(name+"nobody takes over", []replica{dead, standby(always("0"))}, died+25, died+within.noLeader, "NoLeader"),
				timedTest(name+"the lone replica is down", []replica{dead}, died+25, died+within.absent, "NodeAbsent"),
				timedTest(name+"the targets are gone", []replica{gone}, died+25, died+within.absent, "NodeAbsent"),
			)
		}
	}
	rules := shippedRules(t)
	rules.Groups = rules.Groups[len(rules.Groups)-1:]
	run(t, prometheusProgram(t, "promtool"), "test", "rules", writeYAML(t, object{
		"rule_files": []string{writeYAML(t, rules)}, "evaluation_interval": rules.Groups[0].Interval, "tests": tests,
	}))
}
