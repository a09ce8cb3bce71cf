package streams

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/fargate-kubelet/fargate-kubelet/internal/channel"
)

const (
	webSocketV4       = "v4." + wsstream.ChannelWebSocketProtocol
	webSocketV4Base64 = "v4." + wsstream.Base64ChannelWebSocketProtocol
	// maxSizeMessage bounds what is read for one resize.
	maxSizeMessage = 4 << 10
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

func readSizes(from io.Reader, sizes chan channel.Size) {
	defer discard(from)
	defer close(sizes)
	limited := &io.LimitedReader{R: from}
	for decoder := json.NewDecoder(limited); ; {
		var size channel.Size
		if limited.N = maxSizeMessage; decoder.Decode(&size) != nil {
			return
		}
		offerSize(sizes, size)
	}
}

// encodeResult gives a Status, or for protocols before version 4 the text of a failure.
func encodeResult(code int32, err error, inJSON bool) []byte {
	status := metav1.Status{Status: metav1.StatusSuccess}
	switch {
	case err != nil:
		status = metav1.Status{Status: metav1.StatusFailure, Reason: metav1.StatusReasonInternalError, Code: http.StatusInternalServerError, Message: err.Error()}
	case code != 0:
		status = metav1.Status{
			Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason,
			Message: fmt.Sprintf("command terminated with non-zero exit code: %d", code),
			Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(int(code))}}},
		}
	}
	if !inJSON {
		return []byte(status.Message)
	}
	encoded, _ := json.Marshal(status)
	return encoded
}
