package shim

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

const (
	configError        = "CreateContainerConfigError"
	createError        = "CreateContainerError"
	defaultMessagePath = "/dev/termination-log"
	maxAccountsFile    = 4 << 20
)

// prepare does what needs root, and then gives root up. On an error it returns the reason to wait with.
func (s *shim) prepare() (reason string, err error) {
	c := &s.run.Container
	if s.ownSignal, err = parseSignal(c.StopSignal); err != nil {
		return configError, err
	}
	// A mount may replace /etc/passwd, so mounts come first.
	if err := s.placeMounts(); err != nil {
		return createError, err
	}
	known := accounts{readEnd(s.root.Path("/etc/passwd"), maxAccountsFile), readEnd(s.root.Path("/etc/group"), maxAccountsFile)}
	current := fmt.Sprintf("%d:%d", os.Geteuid(), os.Getegid())
	id, err := known.resolve(cmp.Or(c.User, current), c.Groups, c.StrictGroups)
	if err != nil {
		return createError, err
	}
	if c.NonRoot && id.uid == 0 {
		return configError, fmt.Errorf("container has runAsNonRoot and image will run as root (pod: %q, container: %s)", s.podDescription(), c.Name)
	}
	if err := s.mendEtc(); err != nil {
		return createError, err
	}
	// A failure at the default path gets no Event, since every container has that path and few use it.
	if err := makeMessageFile(s.root, c.MessagePath); err != nil && c.MessagePath != defaultMessagePath {
		s.warn("Failed", "terminationMessagePath cannot be created: %v%s", err, rootHint(err))
	}
	score := openOOMScore()
	if err := s.become(id); err != nil {
		return createError, err
	}
	if err := s.confine(); err != nil {
		return createError, err
	}
	s.report.User = currentUser().ForStatus()
	starter, _ := known.resolve(current, nil, true)
	s.children = newChildren(imageEnvironment(os.Environ(), starter.home, id.home), score)
	return "", nil
}

// currentUser asks the kernel, since become may have been unable to set the groups.
func currentUser() *channel.User {
	user := &channel.User{UID: int64(os.Geteuid()), GID: int64(os.Getegid())}
	groups, _ := os.Getgroups()
	for _, gid := range groups {
		user.Groups = append(user.Groups, int64(gid))
	}
	return user
}

func rootHint(err error) string {
	if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
		return " (set runAsUser, so that the launcher can do this before it becomes that user)"
	}
	return ""
}

// imageEnvironment returns the variables that a program has before the pod's are laid over them.
// The runtime has set HOME for the user that it started, who may not be the final one.
func imageEnvironment(inherited []string, starterHome, home string) map[string]string {
	env := map[string]string{"PATH": defaultPath}
	for _, entry := range inherited {
		if name, value, _ := strings.Cut(entry, "="); name != local.EnvRoot && name != channel.EnvProof {
			env[name] = value
		}
	}
	if env["HOME"] == "" || env["HOME"] == starterHome {
		env["HOME"] = home
	}
	return env
}

func (s *shim) become(id identity) error {
	c := &s.run.Container
	if c.User == "" && len(c.Groups) == 0 && !c.StrictGroups {
		return nil
	}
	sameUser := id.uid == os.Geteuid() && id.gid == os.Getegid()
	if err := syscall.Setgroups(id.groups); err != nil {
		if !sameUser {
			return fmt.Errorf("become user %s: set groups: %w", c.User, err)
		}
		if len(c.Groups) > 0 {
			s.warn("Failed", "fsGroup and supplementalGroups cannot be applied: %v%s", err, rootHint(err))
		}
	}
	if sameUser {
		return nil
	}
	shareStreams(id.uid)
	if err := syscall.Setgid(id.gid); err != nil {
		return fmt.Errorf("become group %d: %w", id.gid, err)
	}
	if err := syscall.Setuid(id.uid); err != nil {
		return fmt.Errorf("become user %d: %w", id.uid, err)
	}
	return nil
}

// shareStreams lets the user open /dev/stdin, /dev/stdout and /dev/stderr, which the runtime gave to root.
func shareStreams(uid int) {
	for _, stream := range []*os.File{os.Stdin, os.Stdout, os.Stderr} {
		if info, err := stream.Stat(); err == nil && info.Mode()&fs.ModeNamedPipe != 0 && stream.Chown(uid, -1) != nil {
			_ = stream.Chmod(0o666)
		}
	}
}

func makeMessageFile(root local.Root, path string) error {
	if path == "" {
		return nil
	}
	path = root.Path(path)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|syscall.O_NONBLOCK|syscall.O_NOFOLLOW, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(file.Chmod(0o666), file.Close())
}
