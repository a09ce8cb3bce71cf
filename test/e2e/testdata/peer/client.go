package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
)

const callTimeout = 20 * time.Second

// run gives a command's result as one text. Its arguments may use the pod's variables.
func run(args []string) string {
	for i := range args {
		args[i] = os.ExpandEnv(args[i])
	}
	lines, err := dispatch(args[0], args[1:])
	var failure *net.DNSError
	switch {
	case errors.As(err, &failure) && failure.IsNotFound:
		return "no such name"
	case failure != nil && failure.IsTemporary && !failure.IsTimeout:
		return "temporary failure"
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return "refused"
	case err != nil:
		return err.Error()
	}
	slices.Sort(lines)
	return strings.Join(lines, ", ")
}

func dispatch(command string, args []string) (lines []string, err error) {
	ctx := context.Background()
	switch command {
	case "tcp", "udp":
		answer, err := call(command, args[0])
		return []string{answer}, err
	case "go":
		return net.DefaultResolver.LookupHost(ctx, args[0])
	case "go-tcp":
		overTCP := net.Resolver{Dial: func(ctx context.Context, _, server string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", server)
		}}
		return overTCP.LookupHost(ctx, args[0])
	case "glibc", "musl":
		out, err := exec.Command("/getaddrinfo-"+command, args[0]).Output()
		if len(out) == 0 {
			return nil, err
		}
		return strings.Split(strings.TrimSpace(string(out)), "\n"), nil
	case "srv":
		_, records, err := net.LookupSRV("", "", args[0])
		for _, record := range records {
			lines = append(lines, fmt.Sprint(record.Target, ":", record.Port))
		}
		return lines, err
	case "ptr":
		return net.LookupAddr(args[0])
	case "cname":
		name, err := net.LookupCNAME(args[0])
		return []string{name}, err
	case "echo":
		return args, nil
	case "cat":
		text, err := os.ReadFile(args[0])
		return []string{string(text)}, err
	case "ready":
		unready.Store(args[0] == "false")
	case "linger":
		lingering.Store(args[0] == "true")
	default:
		err = fmt.Errorf("no command %q", command)
	}
	return nil, err
}

// call returns the name and port of the server that answered.
func call(protocol, address string) (string, error) {
	const request = "hello"
	conn, err := net.DialTimeout(protocol, address, callTimeout)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(callTimeout))
	if _, err := io.WriteString(conn, request); err != nil {
		return "", err
	}
	answer := make([]byte, 1024)
	if stream, ok := conn.(*net.TCPConn); ok {
		_ = stream.CloseWrite() // the read reports a reset
		answer, err = io.ReadAll(conn)
	} else {
		var n int
		n, err = conn.Read(answer)
		answer = answer[:n]
	}
	server, echoed := strings.CutSuffix(string(answer), " "+request)
	if err == nil && !echoed {
		err = fmt.Errorf("the answer was %q", answer)
	}
	return server, err
}
