// Package streams serves exec, attach and port-forward, by joining a client to the pod's launcher.
//
// A call's protocol (SPDY, or channels in a WebSocket) only gives it streams. A relay carries them to the launcher.
package streams

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/kubeletapi/httperror"
)

// maxForwards counts the connections of every port-forward on the node.
const maxForwards = 1024

// Launchers reaches the launchers of running tasks.
type Launchers interface {
	Has(types.UID) bool
	// Dial opens a stream of the channel, and sends its request.
	Dial(ctx context.Context, uid types.UID, kind string, request any) (net.Conn, error)
}

// Server has the handlers for exec, attach and port-forward.
type Server struct {
	pod       func(namespace, name string) *corev1.Pod
	launchers Launchers
	forwards  chan struct{}
	limits
}

type limits struct {
	// idle ends a call that has carried no data. Pings do not count, since a proxy keeps sending them after its client has gone.
	idle time.Duration
	// setup bounds the opening of a client's streams, and of the launcher's.
	setup time.Duration
	// closeGrace is the least that one direction of a forwarded connection outlasts the other.
	closeGrace time.Duration
	// answerGrace is how long a port may still answer once its client has finished sending.
	// SPDY does not tell that from a client that has left.
	answerGrace time.Duration
	// aliveCheckEvery is how often the node checks that a client is still there, while its input is held up.
	aliveCheckEvery time.Duration
	// linger is how long the input of an attach may still take to reach the task, once its client has hung up.
	linger time.Duration
	// orphan is how long a command may run for a client that may have died unseen. Zero is no bound.
	orphan time.Duration
}

// New takes nil launchers on a node that runs every pod plain.
func New(pod func(namespace, name string) *corev1.Pod, launchers Launchers, orphanTimeout time.Duration) *Server {
	return &Server{pod, launchers, make(chan struct{}, maxForwards), limits{
		idle: 4 * time.Hour, setup: 30 * time.Second, // The kubelet's defaults.
		closeGrace: time.Second, answerGrace: time.Minute, aliveCheckEvery: 2 * time.Second, linger: 30 * time.Second, orphan: orphanTimeout,
	}}
}

// find returns the call's pod if that has a launcher. Otherwise it writes the response, and returns nil.
func (s *Server) find(w http.ResponseWriter, req *http.Request, call string) *corev1.Pod {
	name, container := req.PathValue("namespace")+"/"+req.PathValue("pod"), req.PathValue("container")
	pod := s.pod(req.PathValue("namespace"), req.PathValue("pod"))
	if pod == nil {
		httperror.Write(w, req, http.StatusNotFound, fmt.Sprintf("pod %q is not on this node", name))
		return nil
	}
	switch _, hasContainer := podmodel.Read(pod).Container(container); {
	case container != "" && !hasContainer:
		httperror.Write(w, req, http.StatusNotFound, fmt.Sprintf("pod %q has no container %q", name, container))
	case s.launchers == nil:
		httperror.Write(w, req, http.StatusBadRequest, call+" needs the launcher, and this node runs pods plain: start it with --launcher-image, and replace the pod")
	case s.launchers.Has(pod.UID):
		return pod
	case pod.Status.Phase != corev1.PodRunning:
		httperror.Write(w, req, http.StatusBadRequest, fmt.Sprintf("pod %q is not running: its phase is %s", name, cmp.Or(pod.Status.Phase, corev1.PodPending)))
	case !slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.State.Running != nil }):
		httperror.Write(w, req, http.StatusBadRequest, fmt.Sprintf("pod %q is not running: it is waiting for a new task", name))
	default:
		httperror.Write(w, req, http.StatusBadRequest, fmt.Sprintf(`%s needs the launcher, and pod %q has none running. A pod runs plain if it has the annotation fargate-kubelet.io/launcher: "false", or began before --launcher-image was set`, call, name))
	}
	return nil
}
