package channel

// A launcher's revision says which additions to the Protocol it acts on.
const (
	// RevisionInPlace restarts any container in its task, stops one alone, serves attach, and acts on a Container's Filesystem.
	RevisionInPlace = 1
	// Revision is this launcher's. The first released launcher reports none, and so has 0.
	Revision = RevisionInPlace
)

// Beyond names what a container asks for that a launcher of this revision would silently ignore, and that
// nothing makes up for. It is empty if that launcher may be sent the container. Restart alone is no
// obstacle, since a new task serves the pod's own policy; ownPolicy says that the container has another.
func (c *Container) Beyond(revision int, ownPolicy bool) string {
	switch {
	case revision >= RevisionInPlace:
		return ""
	case c.Filesystem.ReadOnlyRoot != nil:
		return "readOnlyRootFilesystem together with subPath"
	case ownPolicy:
		return "its own restartPolicy"
	case c.Restart != nil && len(c.Restart.Rules) > 0:
		return "restartPolicyRules"
	}
	return ""
}

// LacksTerminal reports whether a launcher of this revision runs the container without the terminal that it asks for.
func (c *Container) LacksTerminal(revision int) bool { return c.TTY && revision < RevisionInPlace }
