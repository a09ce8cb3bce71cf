// Command peer is a pod's server and client. "peer serve PORT..." answers calls on those ports, and lets a
// test run the client's commands over HTTP, with or without a node. "peer COMMAND..." runs one and prints its result.
package main

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	controlAddress = ":9000"
	// quiet is how long a server that was told to stop must go uncalled before it does.
	quiet = 2 * time.Second
)

var (
	unready, lingering atomic.Bool
	lastCall           atomic.Int64
)

func main() {
	if os.Args[1] != "serve" {
		fmt.Println(run(os.Args[1:]))
		return
	}
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	for _, port := range os.Args[2:] {
		if err := listen(port); err != nil {
			log.Fatal(err)
		}
	}
	http.HandleFunc("/ready", func(w http.ResponseWriter, _ *http.Request) {
		if unready.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	http.HandleFunc("/run", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, run(strings.Fields(r.FormValue("command"))))
	})
	go func() { log.Fatal(http.ListenAndServe(controlAddress, nil)) }()
	<-stop
	for lingering.Load() || time.Since(time.Unix(0, lastCall.Load())) < quiet {
		time.Sleep(50 * time.Millisecond)
	}
}

// listen answers with the pod's name and the port. Over TCP it does so only after the caller's half-close.
func listen(port string) error {
	answer := func(request []byte) []byte {
		lastCall.Store(time.Now().UnixNano())
		return fmt.Appendf(nil, "%s:%s %s", os.Getenv("HOSTNAME"), port, request)
	}
	streams, err := net.Listen("tcp", ":"+port)
	if err != nil {
		return err
	}
	packets, err := net.ListenPacket("udp", ":"+port)
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := streams.Accept()
			if err != nil {
				log.Fatal(err)
			}
			go func() {
				defer conn.Close()
				if request, err := io.ReadAll(conn); err == nil {
					_, _ = conn.Write(answer(request))
				}
			}()
		}
	}()
	go func() {
		for buffer := make([]byte, 1024); ; {
			n, from, err := packets.ReadFrom(buffer)
			if err != nil {
				log.Fatal(err)
			}
			_, _ = packets.WriteTo(answer(buffer[:n]), from)
		}
	}()
	return nil
}
