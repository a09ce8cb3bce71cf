package main

import (
	"fmt"
	"regexp"
	"strconv"
	"syscall"
	"time"
)

var cpuSeconds = regexp.MustCompile(`(?m)^process_cpu_seconds_total (\S+)$`)

// meterLoad returns a function that says who has used the machine since, and how many Kubernetes Events were stored.
func (r *rig) meterLoad() func() figures {
	read := func() (apiServer, node, own float64) {
		page, err := r.kube.CoreV1().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(r.ctx)
		must(err)
		if found := cpuSeconds.FindSubmatch(page); found != nil {
			apiServer, err = strconv.ParseFloat(string(found[1]), 64)
			must(err)
		}
		var usage syscall.Rusage
		must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return apiServer, r.metric("process_cpu_seconds_total"), time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()
	}
	events0 := r.storedEvents()
	apiServer0, node0, own0 := read()
	start := time.Now()
	return func() figures {
		took := time.Since(start).Seconds()
		apiServer, node, own := read()
		return figures{"API server": (apiServer - apiServer0) / took, "node": (node - node0) / took, "own": (own - own0) / took, "Events": (r.storedEvents() - events0) / took}
	}
}

// load words the figures that meterLoad gives.
func (f figures) load() string {
	return fmt.Sprintf("%.0f Kubernetes Events a second; cores: API server %.2f, node %.2f, local AWS and watcher %.2f", f["Events"], f["API server"], f["node"], f["own"])
}
