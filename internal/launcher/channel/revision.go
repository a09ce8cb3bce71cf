package channel

import "slices"

// A launcher's revision says which additions to the Protocol it acts on.
const (
	// RevisionInPlace restarts any container in its task, stops one alone, serves attach, and acts on a Container's Filesystem.
	RevisionInPlace = 1
	// RevisionServices acts on a Pod's Network. A node of this revision answers an Interest.
	RevisionServices = 2
	// RevisionSpares can start as a spare.
	RevisionSpares = 3
	// Revision is this launcher's. The first released launcher reports none, and so has 0.
	Revision = RevisionSpares
)

// Beyond names what the pod asks for that a launcher of this revision would silently ignore, and that nothing
// makes up for. It is empty if that launcher may be sent the pod. Restart alone is no obstacle, since a new
// task serves the pod's own policy; ownPolicy says that one of its containers has another.
func (p *Pod) Beyond(revision int, ownPolicy bool) string {
	switch {
	case revision < RevisionServices && p.Network != nil && (p.Network.OnlyOwn || len(p.Network.Nameservers)+len(p.Network.Searches) > 0):
		return "dnsConfig's nameservers and searches"
	case revision >= RevisionInPlace:
		return ""
	case p.NeedsFilesystem():
		return "subPath with readOnlyRootFilesystem"
	case ownPolicy:
		return "a container's own restartPolicy"
	case slices.ContainsFunc(p.Containers, func(c Container) bool { return c.Restart != nil && len(c.Restart.Rules) > 0 }):
		return "restartPolicyRules"
	}
	return ""
}

// LacksTerminal reports whether a launcher of this revision runs the container without the terminal that it asks for.
func (c *Container) LacksTerminal(revision int) bool { return c.TTY && revision < RevisionInPlace }

// LacksResolverOptions reports whether a launcher of this revision runs the pod without the options in its dnsConfig.
func (p *Pod) LacksResolverOptions(revision int) bool {
	return revision < RevisionServices && p.Network != nil && len(p.Network.Options) > 0
}

// FitFor takes out of a report what a node of this revision would misread. One of revision 0 expects only a sidecar
// to wait after an exit. It takes any other such status for a stranger's, and so rewrites it, with a higher count, without end.
func (r *Report) FitFor(nodeRevision int, pod *Pod) {
	if nodeRevision >= RevisionInPlace {
		return
	}
	for _, spec := range pod.Containers {
		if c := r.Container(spec.Name); c != nil && spec.Role != RoleSidecar && c.StartedAt.IsZero() {
			c.LastExit = nil
		}
	}
}
