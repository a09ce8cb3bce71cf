package resolver

import (
	"fmt"
	"testing"
	"time"

	"github.com/miekg/dns"
)

// search looks a name up through the search path. musl stops at a failure, and glibc and Go go on.
func (w *world) search(short string, stopsAtFailure bool) (got string) {
	for _, suffix := range []string{".shop.svc" + domain, ".svc" + domain, domain, "."} {
		got = summary(w.exchange("udp", question(short+suffix, dns.TypeA)))
		if got != "NXDOMAIN" && (got != "SERVFAIL" || stopsAtFailure) {
			break
		}
	}
	return got
}

func TestWithTheNodeDownAllClientsTellOutsideNamesFromServices(t *testing.T) {
	t.Parallel()
	w := newWorld(t, clusterIP("unused.shop", 80, 80), clusterIP("clashing.other", 9080, 1))
	w.expect("clashing.other.svc"+domain, dns.TypeA, "SERVFAIL")
	w.disconnect()
	for short, want := range map[string]string{
		"www.example.other": "192.0.2.2", "example.other": "192.0.2.2", "example.unused": "192.0.2.2",
		"unused": "SERVFAIL", "unused.shop": "SERVFAIL", "db-0.unused": "SERVFAIL", "db-0.unused.shop": "SERVFAIL",
		"clashing.other": "SERVFAIL", "any.other": "SERVFAIL", "any.other.svc": "SERVFAIL", "absent": "NXDOMAIN",
	} {
		for _, musl := range []bool{true, false} {
			if got := w.search(short, musl); got != want {
				t.Errorf("%s gives %q, want %q (musl: %v)", short, got, want, musl)
			}
		}
	}
}

func TestALaterSearchDomainDoesNotStandInForAService(t *testing.T) {
	t.Parallel()
	w := newWorld(t, clusterIP("www.shop", 80, 80))
	w.view.SetSearches([]string{"Example.com"})
	w.expect("absent.shop.svc"+domain, dns.TypeA, "NXDOMAIN")
	w.disconnect()
	w.expect("www.example.com.", dns.TypeA, "192.0.2.1")
	w.expect("www.shop.svc"+domain, dns.TypeA, "SERVFAIL")
	w.expect("www.example.com.", dns.TypeA, "SERVFAIL")
	w.expect("gone.example.com.", dns.TypeA, "NXDOMAIN")
	w.connect()
	w.expect("www.example.com.", dns.TypeA, "192.0.2.1")
}

func TestFailuresAreForgottenAndBounded(t *testing.T) {
	f, now := failures{at: map[string]time.Time{}}, time.Now()
	for i := range 2 * maxFailures {
		f.note(fmt.Sprint(i), now)
	}
	later := now.Add(searchTime)
	if len(f.at) != maxFailures || !f.has("0", now) || f.has("0", later) {
		t.Errorf("it holds %d, and the first %v, and later %v", len(f.at), f.has("0", now), f.has("0", later))
	}
	if f.note("New", later); !f.has("new", later) {
		t.Error("old failures keep out a new one")
	}
}
