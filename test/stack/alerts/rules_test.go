//go:build stack

package alerts

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// A replica maps series, without their prefix, to promtool's notation for a value each minute.
type replica map[string]string

const (
	up          = "up"
	leader      = "leader"
	oldest      = "oldest_unapplied_change_age_seconds"
	pathBroken  = "event_path_broken"
	lastSuccess = "reconcile_last_success_timestamp_seconds"
	interval    = "reconcile_interval_seconds"
	expiry      = "serving_certificate_expiry_timestamp_seconds"
	within5s    = `sync_lag_seconds_bucket{source="event",le="5"}`
	within30s   = `sync_lag_seconds_bucket{source="event",le="30"}`
	allChanges  = `sync_lag_seconds_bucket{source="event",le="+Inf"}`
	applied     = `events_total{outcome="applied"}`
	running     = `pods{phase="Running"}`
	patched     = `pod_writes_total{verb="patch",result="ok"}`
	patchErrors = `pod_writes_total{verb="patch",result="error"}`
	conflicts   = `pod_writes_total{verb="patch",result="conflict"}`
	refused     = `pod_writes_total{verb="patch",result="refused"}`
	lost        = "channels_lost"
	noServices  = "services_unavailable"
	noQuota     = `pods_waiting{reason="FargateQuotaExceeded"}`
	timeouts    = `tasks_stopped_total{cause="StartTimeout"}`
	launches    = `aws_calls_total{service="ecs",operation="RunTask",result="ok"}`
	refusals    = `aws_calls_total{service="ecs",operation="RunTask",result="throttled"}`
	throttles   = `aws_throttles_total{service="ecs",operation="RunTask"}`
	polls       = `aws_calls_total{service="sqs",operation="ReceiveMessage",result="ok"}`

	zero, one, rising = "0x40", "1x40", "0+60x40"
	// restarted is a counter that is reset at minute 10, and frozen one that stops then.
	restarted, frozen = "0+60x9 0+60x30", "0+60x10 600x29"
)

var (
	standby = replica{
		up: one, leader: zero, oldest: zero, pathBroken: zero, lastSuccess: zero, interval: zero,
		within5s: zero, within30s: zero, allChanges: zero, applied: zero, expiry: "3888000x40",
	}
	idle = standby.with(replica{leader: one, lastSuccess: rising, interval: "60x40", running: "3x40", polls: "0+6000x40"})
	busy = idle.with(replica{within5s: rising, within30s: rising, allChanges: rising, applied: rising, patched: rising, launches: rising, throttles: zero})
)

func (r replica) with(changes replica) replica {
	changed := maps.Clone(r)
	maps.Copy(changed, changes)
	return changed
}

// until10 is the replica with every series gone from minute 10 on.
func (r replica) until10() replica {
	gone := replica{}
	for series, values := range r {
		gone[series] = strings.Replace(values, "x40", "x9 stale", 1)
	}
	return gone
}

// firing maps a minute to the alerts that fire then, without their prefix. No others may.
type firing map[int][]string

func never() firing {
	quiet := firing{}
	for minute := range 41 {
		quiet[minute] = nil
	}
	return quiet
}

func pair(leading replica) []replica { return []replica{leading, standby} }

// Each scenario is what happens to the node "a", beside a healthy node "b".
var scenarios = []struct {
	name     string
	replicas []replica
	want     firing
}{
	{"busy", pair(busy), never()},
	{"idle", pair(idle), never()},
	{"counters reset", pair(busy.with(replica{within5s: restarted, within30s: restarted, allChanges: restarted, applied: restarted, patched: restarted, launches: restarted, throttles: "500x9 0x30", patchErrors: "500x9 0x30", timeouts: "5x9 0x30"})), never()},
	{"failover with a gap and a late batch", []replica{busy.until10(), standby.with(replica{
		leader: "0x10 1x29", interval: "0x10 60x29", lastSuccess: "0x11 720+60x28", running: "_x11 3x29",
		within30s: "0x11 500x28", allChanges: "0x11 500x28",
	})}, never()},
	{"a standby keeps the time of its last term", []replica{busy, standby.with(replica{lastSuccess: "1x40", interval: "60x40"})}, never()},
	{"the standby is down", []replica{busy, {up: zero}}, never()},

	{"changes are slow, then quick", pair(busy.with(replica{within5s: "0x20 60+60x19"})), firing{6: nil, 8: {"SyncLagHigh"}, 20: {"SyncLagHigh"}, 26: nil}},
	{"changes are slow across a reset", pair(busy.with(replica{within5s: zero, within30s: restarted, allChanges: restarted})), firing{11: {"SyncLagHigh"}}},
	{"a pod delays its own reports", pair(idle.with(replica{
		`sync_lag_seconds_bucket{source="agent",le="5"}`: zero, `sync_lag_seconds_bucket{source="agent",le="30"}`: rising, `sync_lag_seconds_bucket{source="agent",le="+Inf"}`: rising,
	})), never()},
	{"1 change in 60 is slow", pair(busy.with(replica{within5s: "0+59x40"})), never()},

	{"a change is held", pair(idle.with(replica{oldest: "0+60x19 0x20"})), firing{4: nil, 5: {"SyncStalled"}, 20: nil}},
	{"a change is held briefly", pair(idle.with(replica{oldest: "0 50 110 0x37"})), never()},
	{"writes are forbidden", pair(idle.with(replica{patched: frozen, patchErrors: "0x10 20+20x29"})), firing{13: nil, 16: {"SyncStalled"}}},
	{"no write was ever taken", pair(idle.with(replica{patchErrors: rising})), firing{5: {"SyncStalled"}}},
	{"every write conflicts", pair(idle.with(replica{conflicts: rising})), firing{5: {"SyncStalled"}}},
	{"one pod is refused on a quiet node", pair(idle.with(replica{refused: "0+6x10 60x29"})), firing{1: nil, 2: {"PodWritesRefused"}, 10: {"PodWritesRefused"}, 26: nil}},
	{"a series begins with its only refusal", pair(idle.with(replica{refused: "_x10 1x30"})), firing{10: nil, 11: {"PodWritesRefused"}, 26: nil}},
	{"a policy refuses every status", pair(idle.with(replica{refused: rising, `pods_refused{cause="other"}`: "5x40"})), firing{5: {"PodWritesRefused", "SyncStalled"}}},
	{"several pods are refused, and the rest written", pair(busy.with(replica{refused: rising, `pods_refused{cause="other"}`: "5x40"})), firing{5: {"PodWritesRefused"}}},
	{"several pods are too large on a quiet node", pair(idle.with(replica{refused: rising, `pods_refused{cause="size"}`: "5x40"})), firing{5: {"PodWritesRefused"}}},
	{"no write is refused", pair(busy.with(replica{refused: zero})), never()},
	{"refusals hide no stall", pair(idle.with(replica{refused: rising, patchErrors: rising})), firing{5: {"PodWritesRefused", "SyncStalled"}}},
	{"only deletions are forbidden", pair(busy.with(replica{`pod_writes_total{verb="delete",result="error"}`: rising})), firing{5: {"SyncStalled"}}},
	{"some writes fail", pair(busy.with(replica{patchErrors: rising, conflicts: rising})), never()},
	{"one write fails", pair(idle.with(replica{patchErrors: "0x9 1x30"})), never()},
	{"neither events nor reads arrive", pair(idle.with(replica{applied: frozen, lastSuccess: frozen})), firing{16: nil, 17: {"SyncStalled"}, 20: {"SyncStalled", "ReconcileStale"}}},

	{"a channel is lost and found", pair(busy.with(replica{lost: "1x19 0x20"})), firing{4: nil, 5: {"ChannelLost"}, 23: nil}},
	{"a channel is lost across a failover", []replica{idle.with(replica{lost: one}).until10(), idle.with(replica{leader: "0x9 1x30", lost: "0x10 1x29"})}, firing{10: {"ChannelLost"}, 12: {"ChannelLost"}}},
	{"every channel is lost briefly", pair(busy.with(replica{running: "100x40", lost: "0x9 100 100 0x28"})), never()},
	{"a quiet node's few pods lose their channels", pair(idle.with(replica{lost: "3x40"})), firing{40: {"ChannelLost"}}},
	{"a tenth of the channels are lost", pair(busy.with(replica{running: "100x40", lost: "10x40"})), firing{40: {"ChannelLost"}}},
	{"most channels are lost", pair(busy.with(replica{running: "100x40", lost: "51x19 0x20"})), firing{2: nil, 3: {"MostChannelsLost"}, 5: {"ChannelLost", "MostChannelsLost"}, 23: nil}},

	{"the event path breaks and mends", pair(idle.with(replica{pathBroken: "1x19 0x20"})), firing{4: nil, 5: {"EventPathBroken"}, 23: nil}},
	{"the event path is broken across a failover", []replica{idle.with(replica{pathBroken: one}).until10(), idle.with(replica{leader: "0x9 1x30", pathBroken: "0x10 1x29"})}, firing{10: {"EventPathBroken"}, 12: {"EventPathBroken"}}},
	{"one event is late", pair(busy.with(replica{pathBroken: "0x9 1 0x29"})), never()},

	{"reconciles fail and events flow", pair(busy.with(replica{lastSuccess: "0+60x10 600x14 1560+60x14"})), firing{18: nil, 19: {"ReconcileStale"}, 26: nil}},
	{"an empty node has never reconciled", pair(idle.with(replica{lastSuccess: zero, running: zero})), firing{10: {"ReconcileStale"}}},
	{"a long reconcile interval", pair(idle.with(replica{interval: "1200x40", lastSuccess: "0x19 1200x20"})), never()},

	{"pods wait, then launch", pair(busy.with(replica{noQuota: "2x19 0x20"})), firing{14: nil, 15: {"PodsStuck"}, 26: nil}},
	{"a pod's reason changes", pair(busy.with(replica{noQuota: "1x7 0x32", `pods_waiting{reason="LaunchThrottled"}`: "0x9 1x30"})), firing{15: {"PodsStuck"}}},
	{"pods wait briefly", pair(busy.with(replica{noQuota: "50x4 0x35"})), never()},
	{"every start times out", pair(idle.with(replica{timeouts: "1x9 2x9 3x9 4x10"})), firing{26: {"PodsStuck"}}},
	{"one start times out", pair(idle.with(replica{timeouts: "1x9 2x30"})), never()},

	{"the RBAC for Services is missing, then granted", pair(busy.with(replica{noServices: "1x19 0x20"})), firing{4: nil, 5: {"ServicesUnavailable"}, 23: nil}},
	{"that RBAC is missing across a failover", []replica{idle.with(replica{noServices: one}).until10(), idle.with(replica{leader: "0x9 1x30", noServices: "0x10 1x29"})}, firing{10: {"ServicesUnavailable"}, 12: {"ServicesUnavailable"}}},
	{"that RBAC comes a moment after the new image", pair(busy.with(replica{noServices: "0x9 1 0x29"})), never()},

	{"RunTask is throttled", pair(busy.with(replica{refusals: "0+60x20 1200x19", throttles: "0+60x20 1200x19"})), firing{15: nil, 17: {"AWSThrottling"}, 26: nil}},
	{"throttles are rare", pair(busy.with(replica{refusals: "0+1x40", throttles: "0+1x40"})), never()},

	{"a certificate nears its end, and is renewed", pair(busy.with(replica{expiry: "259500x29 3888000x10"})), firing{20: nil, 21: {"CertificateExpiring"}, 30: nil}},
	{"the standby has no certificate", []replica{busy, standby.with(replica{expiry: zero})}, firing{14: nil, 15: {"CertificateExpiring"}}},
	{"the first certificate takes a while", pair(busy.with(replica{expiry: "0x4 3888000x35"})), never()},

	{"nobody leads", pair(idle.with(replica{leader: "1x9 0x30", lastSuccess: frozen, running: "3x9 stale"})), firing{11: nil, 14: {"NoLeader"}, 40: {"NoLeader"}}},
	{"the leader is down and the standby does not take over", pair(busy.until10().with(replica{up: "1x9 0x30"})), firing{14: {"NoLeader"}, 40: {"NoLeader"}}},

	{"every scrape fails", []replica{busy.until10().with(replica{up: "1x9 0x19 1x10"}), standby.until10()}, firing{12: nil, 13: {"NodeAbsent"}, 29: {"NodeAbsent"}, 30: nil}},
	{"the targets are gone", []replica{busy.until10(), standby.until10()}, firing{12: nil, 13: {"NodeAbsent"}, 180: {"NodeAbsent", "b:NodeAbsent"}}},
}

type object = map[string]any

// unitTest is one entry of a promtool test file. An alert is expected of node "a", unless written "node:Alert".
func unitTest(name string, nodes map[string][]replica, want firing) object {
	inputs, checks := []object{}, []object{}
	for node, replicas := range nodes {
		for i, r := range replicas {
			for series, values := range r {
				metric, labels, _ := strings.Cut(strings.TrimSuffix(series, "}"), "{")
				if metric != up {
					metric = metricPrefix + metric
				}
				inputs = append(inputs, object{"values": values, "series": fmt.Sprintf(`%s{%s,node=%q,instance="%d",%s}`, metric, jobMatcher, node, i, labels)})
			}
		}
	}
	for _, minute := range slices.Sorted(maps.Keys(want)) {
		samples := []object{}
		for _, alert := range want[minute] {
			node, name, named := strings.Cut(alert, ":")
			if !named {
				node, name = "a", alert
			}
			labels := fmt.Sprintf(`{alertname=%q,node=%q}`, alertPrefix+name, node)
			samples = append(samples, object{"value": 1, "labels": strings.Replace(labels, `,node=""`, "", 1)})
		}
		checks = append(checks, object{"eval_time": fmt.Sprintf("%dm", minute), "expr": `count by (alertname, node) (ALERTS{alertstate="firing"})`, "exp_samples": samples})
	}
	return object{"name": name, "interval": "1m", "input_series": inputs, "promql_expr_test": checks}
}

func testRules(t *testing.T, rules ruleFile, tests ...object) {
	t.Helper()
	run(t, prometheusProgram(t, "promtool"), "test", "rules", writeYAML(t, object{"rule_files": []string{writeYAML(t, rules)}, "evaluation_interval": "1m", "tests": tests}))
}

func TestPromtoolAcceptsTheRuleFile(t *testing.T) {
	run(t, prometheusProgram(t, "promtool"), "check", "rules", "--lint-fatal", rulesPath)
}

func TestAlertsFireAndStayQuiet(t *testing.T) {
	var tests []object
	fired := map[string]bool{}
	for _, s := range scenarios {
		tests = append(tests, unitTest(s.name, map[string][]replica{"a": s.replicas, "b": pair(busy)}, s.want))
		for _, alert := range slices.Concat(slices.Collect(maps.Values(s.want))...) {
			fired[alertPrefix+alert] = true
		}
	}
	tests = append(tests, unitTest("no node was ever scraped", nil, firing{2: nil, 3: {":NodeAbsent"}}))
	rules := shippedRules(t)
	testRules(t, rules, tests...)
	for _, r := range rules.rules() {
		if !fired[r.Alert] {
			t.Errorf("no scenario fires %s", r.Alert)
		}
	}
}
