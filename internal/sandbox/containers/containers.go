// Package containers runs local AWS's tasks as real processes in Linux namespaces.
//
// A container sees its image and its volumes, and cannot write to the host's files. Its
// system calls are not confined, so this guards against mistakes, and not against hostile code.
package containers

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/network"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/vpcdns"
)

// Resolver is the one that every task in the program is given. It needs network.Enter.
var Resolver = sync.OnceValues(func() (*vpcdns.Resolver, error) {
	if !network.Inside() {
		return nil, errors.New("the resolver needs namespaces: call network.Enter first")
	}
	return vpcdns.Start(network.Gateway + ":53")
})

const defaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// environment lays the image's variables over defaults, and the definition's over those.
func environment(defaults map[string]string, image []string, definition map[string]string) map[string]string {
	env := maps.Clone(defaults)
	for _, pair := range image {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	maps.Copy(env, definition)
	env["PATH"] = cmp.Or(env["PATH"], defaultPath)
	return env
}

type identity struct {
	uid, gid int
	groups   []int
	home     string
}

// resolveUser reads "user" or "user:group", as names or numbers, against an image's account files.
func resolveUser(spec, passwd, groups string) (identity, error) {
	user, group, _ := strings.Cut(spec, ":")
	user = cmp.Or(user, "0")
	id, name, known := identity{home: "/"}, "", false
	for entry := range entries(passwd, 6) {
		if entry[0] == user || entry[2] == user {
			id.uid, known = number(entry[2])
			id.gid, _ = number(entry[3])
			name, id.home = entry[0], entry[5]
			break
		}
	}
	if !known {
		if id.uid, known = number(user); !known {
			return id, fmt.Errorf("unable to find user %s: no matching entries in passwd file", user)
		}
	}
	for entry := range entries(groups, 4) {
		gid, _ := number(entry[2])
		if group == entry[0] {
			group = entry[2]
		} else if group == "" && name != "" && slices.Contains(strings.Split(entry[3], ","), name) {
			id.groups = append(id.groups, gid)
		}
	}
	if group != "" {
		if id.gid, known = number(group); !known {
			return id, fmt.Errorf("unable to find group %s: no matching entries in group file", group)
		}
	}
	return id, nil
}

func entries(file string, fields int) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		for line := range strings.Lines(file) {
			if entry := strings.Split(strings.TrimSpace(line), ":"); len(entry) >= fields && !yield(entry) {
				return
			}
		}
	}
}

func number(text string) (int, bool) {
	n, err := strconv.ParseUint(text, 10, 31)
	return int(n), err == nil
}
