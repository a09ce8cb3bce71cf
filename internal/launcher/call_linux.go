package launcher

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const callTimeout = 20 * time.Second

// call serves channel.CallCommand. A connection alone would prove little, since the agent accepts it for a Service.
func call(host, port string) int {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	if _, err := net.DefaultResolver.LookupHost(ctx, host); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return channel.ExitNoAddress
	}
	// Nothing is sent after the handshake, so it does not matter who answers.
	dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true}}
	conn, err := dialer.DialContext(ctx, "tcp", net.JoinHostPort(host, port))
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return channel.ExitNoAnswer
	}
	_ = conn.Close()
	return 0
}
