// Package streams serves exec and port-forward, by joining a client to the pod's launcher.
//
// virtual-kubelet's handlers serve SPDY, bare or tunnelled. The protocols of
// WebSocket channels, which they get wrong, are served with Kubernetes' library.
package streams

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/gorilla/mux"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/fargate-kubelet/fargate-kubelet/node/internal/kubeletapi/reply"
)

const (
	// The kubelet's defaults.
	defaultIdle  = 4 * time.Hour
	defaultSetup = 30 * time.Second

	defaultCloseGrace = time.Second
	defaultHalfClosed = time.Minute
	defaultNudge      = 2 * time.Second
	// maxForwards counts the connections of every port-forward on the node.
	maxForwards = 1024
)

// Launchers reaches the launchers of running tasks.
type Launchers interface {
	Has(types.UID) bool
	// Dial opens a stream of the channel, and sends its request.
	Dial(ctx context.Context, uid types.UID, kind string, request any) (net.Conn, error)
}

// Server has the handlers.
type Server struct {
	pod       func(namespace, name string) *corev1.Pod
	launchers Launchers
	forwards  chan struct{}
	limits
}

type limits struct {
	// idle ends a call that has carried no data. Pings do not count: a proxy's outlive its client.
	idle time.Duration
	// setup bounds the opening of a client's streams, and of the launcher's.
	setup time.Duration
	// closeGrace is the least that one direction of a forwarded connection outlasts the other.
	closeGrace time.Duration
	// halfClosed is how long a port may still answer once its client has finished sending.
	// SPDY does not tell that from a client that has left.
	halfClosed time.Duration
	// nudge is how often a client whose input is held up is checked for life.
	nudge time.Duration
	// orphan is how long a command may run for a client that may have died unseen. Zero is no bound.
	orphan time.Duration
}

// New takes nil launchers on a node that runs every pod plain.
func New(pod func(namespace, name string) *corev1.Pod, launchers Launchers, orphanTimeout time.Duration) *Server {
	return &Server{pod, launchers, make(chan struct{}, maxForwards), limits{defaultIdle, defaultSetup, defaultCloseGrace, defaultHalfClosed, defaultNudge, orphanTimeout}}
}

// ServeAttach refuses: a container's own streams belong to ECS's log driver.
func (s *Server) ServeAttach(w http.ResponseWriter, req *http.Request) {
	reply.Refuse(w, req, http.StatusNotImplemented, "attach is not supported on Fargate, where a container's output goes to CloudWatch Logs: use kubectl logs -f, or kubectl exec -it")
}

// find answers the call itself, unless it returns a pod that has a launcher.
func (s *Server) find(w http.ResponseWriter, req *http.Request, call string) *corev1.Pod {
	vars := mux.Vars(req)
	name := vars["namespace"] + "/" + vars["pod"]
	pod := s.pod(vars["namespace"], vars["pod"])
	container, named := vars["container"]
	switch {
	case pod == nil:
		reply.Refuse(w, req, http.StatusNotFound, fmt.Sprintf("pod %q is not on this node", name))
	case named && !hasContainer(pod, container):
		reply.Refuse(w, req, http.StatusNotFound, fmt.Sprintf("pod %q has no container %q", name, container))
	case s.launchers == nil:
		reply.Refuse(w, req, http.StatusBadRequest, call+" needs the launcher, and this node runs pods plain: start it with --launcher-image, and replace the pod")
	case s.launchers.Has(pod.UID):
		return pod
	case pod.Status.Phase != corev1.PodRunning:
		reply.Refuse(w, req, http.StatusBadRequest, fmt.Sprintf("pod %q is not running: its phase is %s", name, cmp.Or(pod.Status.Phase, corev1.PodPending)))
	case !slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running != nil }):
		reply.Refuse(w, req, http.StatusBadRequest, fmt.Sprintf("pod %q is not running: it is waiting for a new task", name))
	default:
		reply.Refuse(w, req, http.StatusBadRequest, fmt.Sprintf(`%s needs the launcher, and pod %q has none running. A pod runs plain if it has the annotation fargate-kubelet.io/launcher: "false", or began before --launcher-image was set`, call, name))
	}
	return nil
}

// negotiate picks the SPDY protocol, since virtual-kubelet's handlers agree to whichever a client names first.
// It returns the request to give them, or nil if the call has been answered.
func negotiate(w http.ResponseWriter, req *http.Request, known ...string) (*http.Request, string) {
	protocol, err := httpstream.Handshake(req, w, known)
	if err != nil {
		return nil, ""
	}
	w.Header().Del(httpstream.HeaderProtocolVersion)
	req = req.Clone(req.Context())
	req.Header.Set(httpstream.HeaderProtocolVersion, protocol)
	return req, protocol
}

func hasContainer(pod *corev1.Pod, name string) bool {
	named := func(c corev1.Container) bool { return c.Name == name }
	return slices.ContainsFunc(pod.Spec.Containers, named) || slices.ContainsFunc(pod.Spec.InitContainers, named)
}
