// Package etc makes a pod's /etc/hosts and /etc/resolv.conf by the kubelet's rules, and puts them in place.
package etc

import (
	"net/netip"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// The files' paths in a container.
const (
	HostsPath      = "/etc/hosts"
	ResolvConfPath = "/etc/resolv.conf"
)

// Original is what ECS gave the task.
type Original struct {
	Hosts, ResolvConf string
	// Hostname is the kernel's, which a task cannot change.
	Hostname string
}

// File is what every container of the pod should find at a path.
type File struct {
	Path string `json:"path"`
	Text string `json:"text"`
	// Partial says that Text is lines to add to whatever is there.
	Partial bool `json:"partial,omitempty"`
	// Loss says what goes wrong in a container that lacks the text.
	Loss string `json:"loss"`
	// Installed identifies the copy that the agent wrote, if it could.
	Installed string `json:"installed,omitempty"`
}

// Wanted returns the files that the pod needs changed, and a warning for each setting that did not fit.
// The agent answers look-ups at dns, unless that is zero.
func Wanted(pod *channel.Pod, original Original, dns netip.Addr) (files []File, warnings []string) {
	if pod.Network == nil {
		if len(pod.Hosts) == 0 {
			return nil, nil
		}
		return []File{{Path: HostsPath, Text: joinLines(pod.Hosts), Partial: true, Loss: "hostAliases will not resolve"}}, nil
	}
	resolvConf, warnings := wantedResolvConf(pod.Network, original, dns)
	return append([]File{wantedHosts(pod, original)}, resolvConf...), warnings
}
