package agent

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

func TestReadUsage(t *testing.T) {
	now := time.Now().UTC()
	entry := func(at time.Time, memory string) string {
		return fmt.Sprintf(`{"read":%q,"cpu_stats":{"cpu_usage":{"total_usage":7}},"memory_stats":{%s}}`, at.Format(time.RFC3339Nano), memory)
	}
	for name, c := range map[string]struct {
		entry, problem string
		// want is memory, working set and RSS.
		want []uint64
	}{
		"cgroup v1":           {entry: entry(now, `"usage":100,"limit":9223372036854771712,"stats":{"inactive_file":1,"total_inactive_file":30,"rss":2,"total_rss":60}`), want: []uint64{100, 70, 60}},
		"cgroup v2":           {entry: entry(now, `"usage":100,"limit":18446744073709551615,"stats":{"inactive_file":40,"anon":50}`), want: []uint64{100, 60, 50}},
		"no detail or limit":  {entry: entry(now, `"usage":100`), want: []uint64{100, 100, 0}},
		"inactive over usage": {entry: entry(now, `"usage":100,"stats":{"inactive_file":101}`), want: []uint64{100, 0, 0}},
		"empty":               {entry: `{}`},
		"null":                {entry: `null`},
		"no memory":           {entry: entry(now, ``)},
		"negative":            {entry: entry(now, `"usage":-1`)},
		"old":                 {entry: entry(now.Add(-time.Hour), `"usage":100`)},
		"never read":          {entry: entry(time.Time{}, `"usage":100`)},
		"cut short":           {entry: `{"read`, problem: "/task/stats: "},
		"too large":           {entry: `"` + strings.Repeat("x", maxMetadata) + `"`, problem: "limit of 1 MiB"},
		"refused":             {problem: "status 503"},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch {
				case r.URL.Path == "/task":
					fmt.Fprint(w, `{"Containers":[{"DockerId":"1","Name":"other","StartedAt":""},{"Name":"uncreated"},{"DockerId":"2","Name":"app","StartedAt":"2025-01-02T03:04:05.5Z"}]}`)
				case c.entry == "":
					w.WriteHeader(http.StatusServiceUnavailable)
				default:
					fmt.Fprintf(w, `{"1":%s,"2":%s}`, entry(now, `"usage":1`), c.entry)
				}
			}))
			defer server.Close()
			usage, err := readUsage(t.Context(), server.URL)
			if c.problem != "" || err != nil {
				if err == nil || c.problem == "" || !strings.Contains(err.Error(), c.problem) {
					t.Fatalf("got error %v, want %q", err, c.problem)
				}
				return
			}
			want := []channel.ContainerUsage{{Name: "other", At: now, CPU: 7, Memory: 1, WorkingSet: 1}}
			if c.want != nil {
				started := time.Date(2025, 1, 2, 3, 4, 5, 5e8, time.UTC)
				want = append(want, channel.ContainerUsage{Name: "app", At: now, StartedAt: started, CPU: 7, Memory: c.want[0], WorkingSet: c.want[1], RSS: c.want[2]})
			}
			if fmt.Sprint(usage.Containers) != fmt.Sprint(want) {
				t.Errorf("got %v, want %v", usage.Containers, want)
			}
		})
	}
}
