package etc

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

const hostsHeader = `# Kubernetes-managed hosts file.
127.0.0.1	localhost
::1	localhost ip6-localhost ip6-loopback
fe00::0	ip6-localnet
fe00::0	ip6-mcastprefix
fe00::1	ip6-allnodes
fe00::2	ip6-allrouters
`

func wantedHosts(pod *channel.Pod, original Original) File {
	var text strings.Builder
	text.WriteString(hostsHeader)
	named := map[string]bool{"": true}
	for fields := range entries(hostsHeader) {
		for _, name := range fields[1:] {
			named[name] = true
		}
	}
	add := func(address string, names ...string) {
		if _, err := netip.ParseAddr(address); err != nil {
			return
		}
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return named[name] })
		if len(names) > 0 {
			text.WriteString(address + "\t" + strings.Join(names, "\t") + "\n")
		}
	}
	add(pod.Address, pod.Network.Hostnames...)
	for _, name := range pod.Network.Hostnames {
		named[name] = true
	}
	// Programs look up the kernel's host name, which is the task's and not the pod's.
	listed := false
	for fields := range entries(original.Hosts) {
		add(fields[0], fields[1:]...)
		listed = listed || slices.Contains(fields[1:], original.Hostname)
	}
	if !listed {
		add(pod.Address, original.Hostname)
	}
	loss := "the pod's own name will not resolve"
	if len(pod.Hosts) > 0 {
		text.WriteString("\n# Entries added by HostAliases.\n" + joinLines(pod.Hosts))
		loss = "hostAliases and " + loss
	}
	return File{Path: HostsPath, Text: text.String(), Loss: loss}
}
