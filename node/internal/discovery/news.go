package discovery

import (
	"bytes"
	"slices"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// News is one message for an agent.
type News struct {
	// Frame is ready to be written. It may be shared, and must not be changed.
	Frame []byte
	// Cut names the Service in it, if that has more endpoints than are sent.
	Cut string
}

func encode(d channel.Discovery) []byte {
	// All of it can be encoded, and the names of half a million objects would fit.
	frame, _ := channel.Encode(channel.ToAgent{Discovery: &d})
	return frame
}

// view is a Service as tasks with certain addresses see it.
type view struct {
	channel.ServiceName
	families
}

func (d *Directory) buildService(v view, last *News) (*News, int) {
	key := serviceKey(v.ServiceName)
	service, cut := describe(v.ServiceName, d.services.get(v.Namespace, v.Name), d.slices.find(byService, key), v.families)
	next := &News{Frame: encode(channel.Discovery{Services: []channel.Service{service}})}
	if cut {
		next.Cut = key
	}
	if last != nil && last.Cut == next.Cut && bytes.Equal(last.Frame, next.Frame) {
		return last, 0
	}
	return next, len(next.Frame)
}

// nameSet is one edition of a set of names. Editions count from one.
type nameSet struct {
	edition int
	sorted  []string
	// whole is the frame for any agent, and changes for one that has the edition before.
	whole, changes []byte
}

// nextNameSet returns last, which may be nil, if it has these names.
func nextNameSet(last *nameSet, names []string, as func(*channel.NameChanges) channel.Discovery) (*nameSet, int) {
	slices.Sort(names)
	if last != nil && slices.Equal(last.sorted, names) {
		return last, 0
	}
	next := &nameSet{edition: 1, sorted: names, whole: encode(as(&channel.NameChanges{Reset: true, Added: names}))}
	if next.changes = next.whole; last != nil {
		next.edition = last.edition + 1
		next.changes = encode(as(&channel.NameChanges{Added: without(names, last.sorted), Removed: without(last.sorted, names)}))
	}
	return next, len(next.changes)
}

func without(names, sorted []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, found := slices.BinarySearch(sorted, name)
		return found
	})
}

// since returns the frame for an agent that has an earlier edition, or none, which is zero.
func (n *nameSet) since(edition int) []byte {
	if edition == n.edition-1 {
		return n.changes
	}
	return n.whole
}

func (d *Directory) buildNamespaces(_ struct{}, last *nameSet) (*nameSet, int) {
	return nextNameSet(last, d.namespaces.GetIndexer().ListKeys(), func(c *channel.NameChanges) channel.Discovery {
		return channel.Discovery{Namespaces: c}
	})
}

// neighbourhood is what the pods of a namespace need to know of its Services.
type neighbourhood struct {
	names     *nameSet
	selectors selectors
}

func (d *Directory) buildNeighbourhood(namespace string, last *neighbourhood) (*neighbourhood, int) {
	services := d.services.find(byNamespace, namespace)
	names := make([]string, len(services))
	for i, s := range services {
		names[i] = s.Name
	}
	if last == nil {
		last = &neighbourhood{}
	}
	set, size := nextNameSet(last.names, names, func(c *channel.NameChanges) channel.Discovery { return channel.Discovery{Neighbours: c} })
	return &neighbourhood{set, selectorsOf(services)}, size
}
