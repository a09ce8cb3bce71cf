package streams

import (
	"io"
	"net/http"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/kubeletapi/httperror"
)

// ServeAttach joins a client to the streams of a container's own program.
func (s *Server) ServeAttach(w http.ResponseWriter, req *http.Request) {
	cmd, err := parseCommand(req.URL.RawQuery, true)
	if err != nil {
		httperror.Write(w, req, http.StatusBadRequest, err.Error())
		return
	}
	pod := s.find(w, req, "attach")
	if pod == nil {
		return
	}
	container, _ := podmodel.Read(pod).Container(req.PathValue("container"))
	// As under a kubelet, input for a container with no stdin is ignored, and so is its end.
	request := channel.Exec{Container: container.Name, Attach: &channel.Attach{Input: cmd.stdin && container.Stdin, Output: cmd.stdout || cmd.stderr}}
	c := newClient(w, req, s.limits)
	defer c.disconnect()
	if request.Attach.Input {
		c.keepInput()
	}
	serveCommand(c, req, cmd, func(streams execStreams) (int32, error) {
		// An attach succeeds however the program ends. kubectl run takes the code from the pod's status.
		return 0, s.attach(c, pod.UID, request, streams)
	})
}

func (s *Server) attach(c *client, uid types.UID, request channel.Exec, streams execStreams) error {
	r, err := s.open(c, uid, channel.KindAttach, request)
	if err != nil {
		go discard(streams.stdin)
		return err
	}
	defer r.end(nil)
	go r.sendSizes(streams.sizes)
	if request.Attach.Input {
		go func() {
			// A client that vanishes has detached, like one that ends its input.
			_ = r.copyInput(streams.stdin, streams.aliveCheck)
			_ = r.send(nil, streams.aliveCheck)
		}()
	} else {
		go discard(streams.stdin)
	}
	_, err = r.receive(untilHangUp{streams.stdout, c}, untilHangUp{streams.stderr, c}, func() {})
	return err
}

// untilHangUp takes a failed write for a hang-up, and hides it, so that input which is still on its way is not cut off.
type untilHangUp struct {
	to     io.Writer
	client *client
}

func (u untilHangUp) Write(p []byte) (int, error) {
	if _, err := u.to.Write(p); err != nil {
		u.client.hangUp()
	}
	return len(p), nil
}
