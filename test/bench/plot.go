package main

import (
	"fmt"
	"math"
	"strings"
)

// plot draws the median lag against pod count, both on logarithmic axes.
func plot(sizes []int, lags map[int]figures) string {
	x := func(pods int) float64 { return 90 + 230*math.Log10(float64(pods)/100) }
	y := func(milliseconds float64) float64 { return 330 - 52*math.Log10(milliseconds) }
	measured := func(name string) func(int) float64 { return func(pods int) float64 { return lags[pods][name] } }
	modelled := func(batch int) func(int) float64 {
		return func(pods int) float64 { return float64(pollingRound(pods, batch).Milliseconds()) / 2 }
	}
	var svg strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	add(`<svg xmlns="http://www.w3.org/2000/svg" width="680" height="380" font-family="sans-serif" font-size="13">`)
	add(`<rect width="680" height="380" fill="white"/><text x="70" y="24" font-weight="bold">Median lag against pod count</text>`)
	for lag := 1.0; lag <= 100_000; lag *= 10 {
		add(`<path d="M70 %.0fH500" stroke="#ddd"/><text x="62" y="%.0f" text-anchor="end">%g s</text>`, y(lag), y(lag)+4, lag/1000)
	}
	for _, size := range sizes {
		add(`<text x="%.0f" y="354" text-anchor="middle">%d pods</text>`, x(size), size)
	}
	for _, line := range []struct {
		name, colour string
		lag          func(pods int) float64
		labelShift   float64
	}{
		{"model: polling", "#c0392b", modelled(1), 4}, {"model: batched polling", "#d68910", modelled(readBatch), 4},
		{"fargate-kubelet", "#1f6feb", measured("p50"), -4}, {"floor: one small PATCH", "#555", measured("floor p50"), 12},
	} {
		var points []string
		var lastX, lastY float64
		for _, size := range sizes {
			if line.lag(size) > 0 {
				lastX, lastY = x(size), y(line.lag(size))
				points = append(points, fmt.Sprintf("%.0f,%.0f", lastX, lastY))
				add(`<circle cx="%.0f" cy="%.0f" r="3" fill="%s"/>`, lastX, lastY, line.colour)
			}
		}
		if len(points) > 0 {
			add(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`, strings.Join(points, " "), line.colour)
			add(`<text x="%.0f" y="%.0f" fill="%s">%s</text>`, lastX+28, lastY+line.labelShift, line.colour, line.name)
		}
	}
	add(`</svg>`)
	return svg.String()
}
