// Command customer sends a steady stream of orders to a URL, and tells on port 9000 what became of them.
// Each order is sent once, on a connection of its own, whether or not the earlier ones have been answered.
package main

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"
)

const perSecond = 25

type order struct {
	ID          int
	Sent, Ended time.Time
	// Outcome is the status and the body, or "no answer: " and the error.
	Outcome string
}

var (
	mu      sync.Mutex
	orders  []*order
	stopped bool
	client  = http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
)

func main() {
	http.HandleFunc("/orders", func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		stopped = stopped || r.URL.Query().Has("stop")
		text, _ := json.Marshal(orders)
		mu.Unlock()
		_, _ = w.Write(text)
	})
	go func() { log.Fatal(http.ListenAndServe(":9000", nil)) }()
	for range time.Tick(time.Second / perSecond) {
		mu.Lock()
		if !stopped {
			o := &order{ID: len(orders), Sent: time.Now()}
			orders = append(orders, o)
			go func() {
				outcome := send(o.ID)
				mu.Lock()
				defer mu.Unlock()
				o.Outcome, o.Ended = outcome, time.Now()
			}()
		}
		mu.Unlock()
	}
}

func send(id int) string {
	// Some orders outlast the preStop hooks, so the servers are still at work when they get their stop signals.
	seconds := "0.1"
	if id%12 == 0 {
		seconds = "5"
	}
	response, err := client.PostForm(os.Args[1], url.Values{"order": {fmt.Sprint(id)}, "seconds": {seconds}})
	if err != nil {
		return "no answer: " + err.Error()
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return "no answer: " + err.Error()
	}
	return fmt.Sprint(response.StatusCode, " ", string(body))
}
