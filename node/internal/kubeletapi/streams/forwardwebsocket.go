package streams

import (
	"encoding/binary"
	"fmt"
	"net/http"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/fargate-kubelet/fargate-kubelet/node/internal/kubeletapi/httperror"
)

// maxChannelPorts is what fits in channel numbers of one byte, in base64's form too.
const maxChannelPorts = 32

// forwardOverWebSocket serves the WebSocket protocol in which each port of the query has
// one connection: a data channel and an error channel, which both begin with its number.
func (s *Server) forwardOverWebSocket(c *client, req *http.Request, uid types.UID) {
	var ports []uint16
	var channels []wsstream.ChannelType
	for text := range strings.SplitSeq(strings.Join(req.URL.Query()[corev1.PortHeader], ","), ",") {
		port, err := parsePort(text)
		if len(ports) == maxChannelPorts {
			err = fmt.Errorf("one WebSocket forwards at most %d ports", maxChannelPorts)
		}
		if err != nil {
			httperror.Write(c, req, http.StatusBadRequest, `query parameter "port": `+err.Error())
			return
		}
		ports, channels = append(ports, port), append(channels, wsstream.ReadWriteChannel, wsstream.WriteChannel)
	}
	_, opened, err := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{
		"": {Binary: true, Channels: channels}, webSocketV4: {Binary: true, Channels: channels}, webSocketV4Base64: {Channels: channels},
	}).Open(c, req)
	if err != nil {
		return
	}
	for i, stream := range opened {
		_, _ = stream.Write(binary.LittleEndian.AppendUint16(nil, ports[i/2]))
	}
	var active sync.WaitGroup
	for i, port := range ports {
		active.Go(func() {
			if err := s.forward(c, uid, port, opened[2*i], nil); err != nil {
				_, _ = fmt.Fprintf(opened[2*i+1], "error forwarding port %d: %v", port, err)
			}
		})
	}
	active.Wait()
	c.endWebSocket()
	c.awaitClose()
}
