package main

import (
	"fmt"
	"math"
	"slices"
	"time"
)

type sample []time.Duration

// quantile is the nearest rank, in milliseconds.
func (s sample) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(math.Ceil(q*float64(len(s))))-1].Seconds() * 1000
}

// figures are the results of one run, by name.
type figures map[string]float64

// against gives a sample's quantiles, the floor's, and their ratios.
func (s sample) against(floor sample) figures {
	f := figures{}
	for name, q := range map[string]float64{"p50": 0.5, "p99": 0.99} {
		f[name], f["floor "+name], f["ratio "+name] = s.quantile(q), floor.quantile(q), s.quantile(q)/floor.quantile(q)
	}
	return f
}

// comparison words the figures that against gives.
func (f figures) comparison() string {
	return fmt.Sprintf("%.1f / %.1f ms; floor %.1f / %.1f ms; %.2f / %.2f times the floor",
		f["p50"], f["p99"], f["floor p50"], f["floor p99"], f["ratio p50"], f["ratio p99"])
}

// medianOfRuns measures -runs times, and returns the median of each figure. Of an even number it is the higher.
func medianOfRuns(measure func(run int) figures) figures {
	all := map[string][]float64{}
	for run := range *runs {
		for name, value := range measure(run) {
			all[name] = append(all[name], value)
		}
	}
	medians := figures{}
	for name, values := range all {
		slices.Sort(values)
		medians[name] = values[len(values)/2]
	}
	return medians
}

var began = time.Now()

// report prints a row, after the time that the benchmark has taken so far.
func report(measure, format string, args ...any) {
	fmt.Printf("%4.0fs  %-36s %s\n", time.Since(began).Seconds(), measure, fmt.Sprintf(format, args...))
}

func target(text string, met bool) string {
	if met {
		return "[target " + text + ": met]"
	}
	return "[target " + text + ": MISSED]"
}
