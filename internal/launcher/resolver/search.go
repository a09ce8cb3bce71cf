package resolver

import (
	"context"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// A client tries each suffix of its search path, and then the name as it is. While a Service's name cannot be
// answered, the tries must agree on whether that Service is meant: musl ends its search at a failure, and others go on.

// outsideCheckWait keeps a failure quick when the upstream resolvers are silent too.
const outsideCheckWait = time.Second

// searchSuffixes are in the order of resolv.conf.
func (s *Server) searchSuffixes() [3]string {
	return [3]string{s.view.podNamespace() + ".svc." + string(s.zone), "svc." + string(s.zone), string(s.zone)}
}

// outsideReading returns the outside name of which the search path may have made a Service's name, as it
// makes pkg.go.dev.svc of pkg.go.dev. It is empty if the name is that of a Service which is known to exist.
func (s *Server) outsideReading(full string) string {
	full, suffixes := strings.ToLower(full), s.searchSuffixes()
	n := parseName(full, string(s.zone))
	if short, neighbour := strings.CutSuffix(full, "."+suffixes[0]); neighbour {
		if n.kind == kindService {
			return ""
		}
		return short + "."
	}
	if s.view.knows(n.service) {
		return ""
	}
	return strings.TrimSuffix(full, suffixes[1])
}

// searchesForOutsideName reports whether a question about a Service is better read as a try at a name that exists outside.
func (s *Server) searchesForOutsideName(network string, request *dns.Msg) bool {
	q := request.Question[0]
	if q.Name = s.outsideReading(q.Name); q.Name == "" {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), outsideCheckWait)
	defer cancel()
	return s.askUpstream(ctx, network, request, q).code == dns.RcodeSuccess
}

// shortForFailing reports whether the search path makes of a name one whose look-up
// fails for now, and whether that surely means a Service, whatever the outside world has.
func (s *Server) shortForFailing(short string) (failing, surely bool) {
	for _, suffix := range s.searchSuffixes() {
		if n := parseName(short+suffix, string(s.zone)); n.service.Name != "" && s.view.failing(n) {
			failing, surely = true, surely || !strings.EqualFold(s.outsideReading(short+suffix), short)
		}
	}
	return failing, surely
}

// followsFailure reports whether a name is a later try of a search that has just failed on a Service, as
// db.ec2.internal is of db. Only that failure tells it from the same name asked for in its own right.
func (s *Server) followsFailure(full string, now time.Time) bool {
	full = strings.ToLower(full)
	for _, later := range s.view.laterSuffixes() {
		short, found := strings.CutSuffix(full, later)
		if !found {
			continue
		}
		for _, suffix := range s.searchSuffixes() {
			if tried := short + "." + suffix; tried != full && s.failures.has(tried, now) {
				if _, surely := s.shortForFailing(short + "."); surely {
					return true
				}
			}
		}
	}
	return false
}
