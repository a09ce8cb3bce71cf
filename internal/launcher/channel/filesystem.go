package channel

// Filesystem is what the shim does to a container's files before its program starts, besides the Symlinks.
type Filesystem struct {
	// ReadOnlyRoot is set if the pod asks for a read-only root, yet ECS gives a writable one so that subPaths can be put in place.
	ReadOnlyRoot *ReadOnlyRoot `json:"readOnlyRoot,omitempty"`
}

// ReadOnlyRoot has the shim use Landlock to keep the container's processes from writing.
type ReadOnlyRoot struct {
	// Writable lists the files and folders that stay writable, besides /dev and /proc.
	Writable []string `json:"writable,omitempty"`
	// Optional lets the container start with a writable root, and an Event, where the kernel lacks Landlock.
	Optional bool `json:"optional,omitempty"`
}

// Symlink makes Path a symbolic link to Target, in place of whatever the image has there.
type Symlink struct {
	Path   string `json:"path"`
	Target string `json:"target"`
	// Within, if set, is the root of a volume that the agent does not prepare. A missing Target is made a folder there.
	Within string `json:"within,omitempty"`
}
