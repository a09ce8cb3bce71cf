package pod

import (
	"slices"
	"strings"
	"testing"
)

func TestTheSparesAnnotation(t *testing.T) {
	for _, c := range []struct {
		value           string
		vCPUs           float64
		plain           bool
		want            int
		notice, problem string
	}{
		{vCPUs: 8},
		{value: "3", vCPUs: 8, want: 3},
		{value: " +03\r\n", vCPUs: 8, want: 3},
		{value: "0"},
		{value: "0", plain: true},
		{value: "3", notice: "set its --max-spare-vcpus"},
		{value: "3", vCPUs: 8, plain: true, notice: "--launcher-image"},
		{value: "3", vCPUs: 0.75, want: 3},
		{value: "3", vCPUs: 0.6, want: 2, notice: "room for 2 of these 3"},
		{value: "3", vCPUs: 0.1, notice: "room for 0 of these 3"},
		{value: "-1", vCPUs: 8, problem: "whole number"},
		{value: "1.5", vCPUs: 8, problem: "whole number"},
		{value: "101", vCPUs: 8, problem: "0 to 100"},
		{value: "true", problem: "whole number"},
	} {
		pod, opts := podOf(t, ""), Options{MaxSpareVCPUs: c.vCPUs, Launcher: &Launcher{}}
		if pod.Annotations = map[string]string{SparesAnnotation: c.value}; c.plain {
			opts.Launcher = nil
		}
		v := Parse(pod, opts)
		says := func(sentences []string, want string) bool {
			i := slices.IndexFunc(sentences, func(s string) bool { return strings.Contains(s, SparesAnnotation) })
			return i < 0 && want == "" || i >= 0 && want != "" && strings.Contains(sentences[i], want)
		}
		if v.Model.Spares != c.want || !says(v.Notices, c.notice) || !says(v.Faults, c.problem) || (v.Problem != nil) != (c.problem != "") {
			t.Errorf("%+v: got %d, %q, %q", c, v.Model.Spares, v.Notices, v.Faults)
		}
	}
}
