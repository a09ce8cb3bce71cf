package probe

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"strconv"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// The health check's two messages have one field each, so they are encoded here to spare the launcher a gRPC library.
const (
	serviceTag    = 1<<3 | 2
	statusTag     = 1 << 3
	serving       = 1
	frameHeader   = 5
	unimplemented = "12"
)

var servingStatuses = map[uint64]string{0: "UNKNOWN", 2: "NOT_SERVING", 3: "SERVICE_UNKNOWN"}

func (r Runner) probeGRPC(ctx context.Context, a *channel.GRPCAction) Result {
	target := "http://" + r.address(a.Endpoint) + "/grpc.health.v1.Health/Check"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(healthRequest(a.Service)))
	if err != nil {
		return failure("%v", err)
	}
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}, "User-Agent": {"kube-probe/" + kubeletVersion}}
	transport := &http.Transport{Protocols: new(http.Protocols), DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaders}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return failure("failed to connect service %q: %v", r.address(a.Endpoint), err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxBody))
	if err != nil {
		return failure("health rpc probe failed: %v", err)
	}
	// An answer without a message has its trailers among the headers.
	field := func(name string) string { return cmp.Or(response.Trailer.Get(name), response.Header.Get(name)) }
	switch code := field("Grpc-Status"); code {
	case "0":
	case "":
		return failure("health rpc probe failed: the answer (HTTP %d) is not gRPC", response.StatusCode)
	case unimplemented:
		return failure("this server does not implement the grpc health protocol (grpc.health.v1.Health)")
	default:
		return failure("health rpc probe failed: code %s: %s", code, field("Grpc-Message"))
	}
	if status := healthStatus(body); status != serving {
		return failure("service unhealthy (responded with %q)", cmp.Or(servingStatuses[status], strconv.FormatUint(status, 10)))
	}
	return Result{}
}

func healthRequest(service string) []byte {
	var message []byte
	if service != "" {
		message = append(binary.AppendUvarint([]byte{serviceTag}, uint64(len(service))), service...)
	}
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...)
}

// healthStatus is 0, UNKNOWN, for an answer that does not begin with a status.
func healthStatus(frame []byte) uint64 {
	if len(frame) <= frameHeader || frame[0] != 0 || frame[frameHeader] != statusTag {
		return 0
	}
	status, _ := binary.Uvarint(frame[frameHeader+1:])
	return status
}
