package discovery

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// A namespace's reserve lets a pod make its first call to a neighbour while the node is down. It goes to every pod
// there, so it is small, and has a feed of its own, whose rests hold up no Service's subscribers.
const (
	maxReserveBytes = 32 << 10
	// maxReserveEndpoints leaves out the Services that would fill it, and that change most often.
	maxReserveEndpoints = 64
	gatherReserve       = 250 * time.Millisecond
	// reserveWeight is how many bytes each of its own counts as in the feed's rest. It is seldom used, and any
	// endpoint's change sends all of it to every pod, so a namespace gets 5 MB a second for it, not 50.
	reserveWeight = 10
)

// reserveView is a namespace as tasks with certain addresses see it.
type reserveView struct {
	namespace string
	families
}

// buildReserve takes Services in the order of their names, until one does not fit.
func (d *Directory) buildReserve(v reserveView, last *News) (*News, int) {
	services := d.services.find(byNamespace, v.namespace)
	slices.SortFunc(services, func(a, b *corev1.Service) int { return cmp.Compare(a.Name, b.Name) })
	reserve, size := []channel.Service{}, 0
	for _, s := range services {
		name := channel.ServiceName{Namespace: s.Namespace, Name: s.Name}
		from, endpoints := d.slices.find(byService, serviceKey(name)), 0
		for _, one := range from {
			endpoints += len(one.endpoints)
		}
		if endpoints > maxReserveEndpoints {
			continue
		}
		service, _ := describe(name, s, from, v.families)
		text, _ := json.Marshal(service)
		if size += len(text) + len(","); size > maxReserveBytes {
			break
		}
		reserve = append(reserve, service)
	}
	next := &News{Frame: encode(channel.Discovery{Reserve: &reserve})}
	if last != nil && bytes.Equal(last.Frame, next.Frame) {
		return last, 0
	}
	return next, reserveWeight * len(next.Frame)
}
