package channel

// A launcher's revision says which additions to the Protocol it acts on.
const (
	// RevisionInPlace restarts any container in its task, stops one alone, serves attach, and acts on a Container's Filesystem.
	RevisionInPlace = 1
	// Revision is this launcher's. The first released launcher reports none, and so has 0.
	Revision = RevisionInPlace
)
