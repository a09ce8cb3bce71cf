//go:build apps

package apps

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/test/internal/harness"
)

// order is one request, as testdata/web/customer saw it.
type order struct {
	ID          int
	Sent, Ended time.Time
	Outcome     string
}

func (o order) open() bool { return o.Ended.IsZero() }

// receipt returns the version and the pod that took the order, if its answer is what both stores should have read back.
func (o order) receipt() (version, pod string, acknowledged bool) {
	body, ok := strings.CutPrefix(o.Outcome, "200 ")
	parts := strings.Split(body, ",")
	if !ok || len(parts) != 3 || parts[1] != parts[2] {
		return "", "", false
	}
	pod, ok = strings.CutPrefix(parts[1], fmt.Sprint(o.ID, " "))
	return parts[0], pod, ok
}

// orderBook is a store's content: for each order, the pods that wrote it.
type orderBook map[int][]string

// webOutage is a time in which a crash excuses one kind of failure.
type webOutage struct {
	from, until time.Time
	// outcome begins the outcome of each order that is excused.
	outcome string
	// holder, if set, is the only pod of the shop whose orders are excused.
	holder string
}

// excuses takes the pods that began work on the order.
func (w webOutage) excuses(o order, takenBy []string) bool {
	return o.Ended.After(w.from) && o.Sent.Before(w.until) && strings.HasPrefix(o.Outcome, w.outcome) &&
		(w.holder == "" || len(takenBy) == 0 || takenBy[0] == w.holder)
}

// orders returns all that the customer has sent. The query "stop" makes it send no more.
func (s *shop) orders(query string) (orders []order) {
	s.T.Helper()
	client := http.Client{Timeout: harness.Patience}
	response, err := client.Get("http://" + s.customer + ":9000/orders?" + query)
	must(s.T, err)
	defer response.Body.Close()
	must(s.T, json.NewDecoder(response.Body).Decode(&orders))
	return orders
}

// waitOrders waits until what has been sent so far has ended, and until n more have been sent.
func (s *shop) waitOrders(n int) {
	s.T.Helper()
	before := len(s.orders(""))
	s.Eventually(fmt.Sprint(n, " more orders"), func() bool {
		all := s.orders("")
		return len(all) >= before+n && !slices.ContainsFunc(all[:before], order.open)
	})
}

// waitServedBy waits until the pod of the shop has acknowledged a new order with this version.
func (s *shop) waitServedBy(pod, version string) {
	s.T.Helper()
	since := time.Now()
	s.Eventually("pod "+pod+" to take an order at version "+version, func() bool {
		return slices.ContainsFunc(s.orders(""), func(o order) bool {
			v, p, _ := o.receipt()
			return o.Sent.After(since) && v == version && p == pod
		})
	})
}

// book reads a store with its own client.
func (s *shop) book(pod string, command ...string) orderBook {
	s.T.Helper()
	book := orderBook{}
	for line := range strings.Lines(s.Kubectl(append([]string{"exec", pod, "--"}, command...)...)) {
		number, writer, _ := strings.Cut(strings.TrimSpace(line), " ")
		id, err := strconv.Atoi(number)
		must(s.T, err)
		book[id] = append(book[id], writer)
	}
	return book
}

// judge stops the customer, and accounts for every order.
func (s *shop) judge() {
	var orders []order
	s.Eventually("the last orders to end", func() bool {
		orders = s.orders("stop")
		return !slices.ContainsFunc(orders, order.open)
	})
	books := map[string]orderBook{
		"Redis":      s.book("redis-0", "/scripts/redis-client", "lrange", "orders", "0", "-1"),
		"PostgreSQL": s.book("postgresql-0", "/scripts/postgresql-client", "psql", "--no-align", "--tuples-only", "--command=SELECT entry FROM orders"),
	}
	var faults []string
	for _, o := range orders {
		_, pod, acknowledged := o.receipt()
		// An order counts in the phase in which it ended.
		phase := s.phases[0]
		for _, p := range s.phases {
			if o.Ended.After(p.began) {
				phase = p
			}
		}
		phase.orders++
		if !acknowledged {
			phase.lost++
			if !slices.ContainsFunc(s.outages, func(w webOutage) bool { return w.excuses(o, books["Redis"][o.ID]) }) {
				phase.unexcused++
				faults = append(faults, fmt.Sprintf("%s: order %d, from %s to %s, was lost: %q", phase.name, o.ID, o.Sent.Format(time.StampMilli), o.Ended.Format(time.StampMilli), o.Outcome))
			}
		}
		for store, book := range books {
			if writers := book[o.ID]; len(writers) > 1 || acknowledged && !slices.Equal(writers, []string{pod}) {
				faults = append(faults, fmt.Sprintf("%s: order %d ended with %q, and %s has it from %v", phase.name, o.ID, o.Outcome, store, writers))
			}
			delete(book, o.ID)
		}
	}
	for store, book := range books {
		if len(book) > 0 {
			faults = append(faults, fmt.Sprintf("%s has orders that were never sent: %v", store, book))
		}
	}
	table := fmt.Sprintf("%-45s %8s %7s %5s %10s", "phase", "seconds", "orders", "lost", "unexcused")
	for _, p := range s.phases {
		table += fmt.Sprintf("\n%-45s %8.1f %7d %5d %10d", p.name, p.took.Seconds(), p.orders, p.lost, p.unexcused)
	}
	s.T.Log("\n" + table)
	if len(faults) > 0 {
		s.T.Errorf("%d faults, of which the first are:\n%s", len(faults), strings.Join(faults[:min(len(faults), 40)], "\n"))
	}
}

func TestACrashExcusesOnlyWhatItCouldHaveCaused(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	outage := webOutage{from: at(10), until: at(12), outcome: "502", holder: "shop-a"}
	for name, c := range map[string]struct {
		sent, ended      int64
		outcome, takenBy string
		want             bool
	}{
		"held by the pod":       {9, 11, "502", "shop-a", true},
		"queued":                {11, 13, "502", "", true},
		"held by another pod":   {9, 11, "502", "shop-b", false},
		"ended before":          {8, 9, "502", "shop-a", false},
		"sent after":            {13, 14, "502", "", false},
		"failed in another way": {9, 11, "503 redis", "shop-a", false},
	} {
		if got := outage.excuses(order{Sent: at(c.sent), Ended: at(c.ended), Outcome: c.outcome}, strings.Fields(c.takenBy)); got != c.want {
			t.Errorf("%s: excused is %v", name, got)
		}
	}
}
