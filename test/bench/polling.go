package main

import (
	"fmt"
	"time"
)

const (
	pollEvery = 5 * time.Second
	// ECS allows so many reads a second, each of at most so many tasks.
	readRate, readBatch = 20, 100
)

// pollingRound is how often a model of a provider reads each task: every 5 s, or as often as ECS allows.
// A change falls anywhere in a round, so its lag is spread evenly over one. Calls and writes take no time.
func pollingRound(pods, batch int) time.Duration {
	reads := (pods + batch - 1) / batch
	return max(pollEvery, time.Duration(reads)*time.Second/readRate)
}

func reportPolling(sizes []int) {
	fmt.Println("Models of polling every 5 s: computed, not measured.")
	for _, size := range sizes {
		single, batched := pollingRound(size, 1).Seconds(), pollingRound(size, readBatch).Seconds()
		report(fmt.Sprintf("polling models, %d pods", size), "one task a read %.1f / %.1f s; %d a read %.1f / %.1f s", 0.5*single, 0.99*single, readBatch, 0.5*batched, 0.99*batched)
	}
}
