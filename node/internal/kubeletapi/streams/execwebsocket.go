package streams

import (
	"io"
	"net/http"
	"strings"

	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream/wsstream"
)

const (
	webSocketV4       = "v4." + wsstream.ChannelWebSocketProtocol
	webSocketV4Base64 = "v4." + wsstream.Base64ChannelWebSocketProtocol
)

// execOverWebSocket runs the command on the numbered channels of a WebSocket, and sends its result.
func execOverWebSocket(c *client, req *http.Request, cmd command, run commandFunc) {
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
	status, sizes := opened[remotecommand.StreamErr], readSizes(opened[remotecommand.StreamResize])
	s := execStreams{stdin: opened[remotecommand.StreamStdIn], stdout: io.Discard, stderr: io.Discard, aliveCheck: status, sizes: sizes}
	if cmd.stderr {
		s.stderr, s.aliveCheck = opened[remotecommand.StreamStdErr], opened[remotecommand.StreamStdErr]
	}
	if cmd.stdout {
		s.stdout, s.aliveCheck = opened[remotecommand.StreamStdOut], opened[remotecommand.StreamStdOut]
	}
	// As the kubelet does, say that the connection is ready with an empty message on the lowest channel.
	_, _ = s.aliveCheck.Write(nil)
	code, err := run(s)
	writeResult(status, code, err, strings.HasPrefix(protocol, "v"))
	c.endWebSocket()
	c.awaitClose()
}
