package resolver

import (
	"testing"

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
