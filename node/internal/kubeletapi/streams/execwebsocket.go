package streams

import (
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const (
	webSocketV4       = "v4." + wsstream.ChannelWebSocketProtocol
	webSocketV4Base64 = "v4." + wsstream.Base64ChannelWebSocketProtocol
)

// execOverWebSocket does without virtual-kubelet's handler, which lacks v5.channel.k8s.io and so
// cannot end stdin, and which leaks a goroutine when a client with no terminal sends a size.
func execOverWebSocket(c *client, req *http.Request, cmd command, run runner) {
	input := wsstream.IgnoreChannel
	if cmd.stdin {
		input = wsstream.ReadChannel
	}
	channels := []wsstream.ChannelType{input, wsstream.WriteChannel, wsstream.WriteChannel, wsstream.WriteChannel, wsstream.ReadChannel}
	protocols := wsstream.NewDefaultChannelProtocols(channels)
	protocols[webSocketV4Base64] = wsstream.ChannelProtocolConfig{Channels: channels}
	protocols[webSocketV4] = wsstream.ChannelProtocolConfig{Binary: true, Channels: channels}
	protocols[remotecommand.StreamProtocolV5Name] = protocols[webSocketV4]
	protocol, opened, err := wsstream.NewConn(protocols).Open(c, req)
	if err != nil {
		return
	}
	status, sizes := opened[remotecommand.StreamErr], make(chan channel.Size, 1)
	go readSizes(opened[remotecommand.StreamResize], sizes)
	s := execStreams{stdin: opened[remotecommand.StreamStdIn], stdout: io.Discard, stderr: io.Discard, nudge: status, sizes: sizes}
	if cmd.stderr {
		s.stderr, s.nudge = opened[remotecommand.StreamStdErr], opened[remotecommand.StreamStdErr]
	}
	if cmd.stdout {
		s.stdout, s.nudge = opened[remotecommand.StreamStdOut], opened[remotecommand.StreamStdOut]
	}
	// As the kubelet does, say that the connection is ready with an empty message on the lowest channel.
	_, _ = s.nudge.Write(nil)
	code, err := run(s)
	if result := encodeResult(code, err, strings.HasPrefix(protocol, "v")); len(result) > 0 {
		_, _ = status.Write(result)
	}
	c.endWebSocket()
	c.awaitClose()
}
