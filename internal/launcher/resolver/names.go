package resolver

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// kind is a form of name in the Kubernetes DNS specification.
type kind int

const (
	kindOutside    kind = iota
	kindImpossible      // in the domain, but of no form that the specification has
	kindApex            // the domain itself
	kindVersion         // dns-version
	kindBranch          // svc and pod, with or without a namespace: names that only have others below them
	kindPod             // 1-2-3-4.NAMESPACE.pod
	kindService         // SERVICE.NAMESPACE.svc
	kindMember          // MEMBER.SERVICE.NAMESPACE.svc
	kindPort            // _PORT._PROTOCOL.SERVICE.NAMESPACE.svc
	kindReverse         // an address below in-addr.arpa or ip6.arpa
)

// name is a parsed name, in lower case. It has the fields that its kind's form has.
type name struct {
	kind    kind
	service channel.ServiceName
	member  string
	port    string
	udp     bool
	address netip.Addr
}

// parseName takes a name and the cluster's domain, both with a final dot.
func parseName(text, domain string) name {
	text = strings.ToLower(text)
	labels := dns.SplitDomainName(text)
	if dns.IsSubDomain(domain, text) {
		return parseClusterName(labels[:len(labels)-dns.CountLabel(domain)])
	}
	if address := reversedAddress(labels); address.IsValid() {
		return name{kind: kindReverse, address: address}
	}
	return name{kind: kindOutside}
}

func parseClusterName(labels []string) name {
	impossible := name{kind: kindImpossible}
	slices.Reverse(labels)
	switch {
	case len(labels) == 0:
		return name{kind: kindApex}
	case len(labels) == 1 && labels[0] == "dns-version":
		return name{kind: kindVersion}
	case labels[0] != "svc" && labels[0] != "pod":
		return impossible
	case len(labels) == 1:
		return name{kind: kindBranch}
	case !isLabel(labels[1]):
		return impossible
	}
	n := name{service: channel.ServiceName{Namespace: labels[1]}}
	if len(labels) == 2 {
		n.kind = kindBranch
		return n
	}
	if labels[0] == "pod" {
		if n.kind, n.address = kindPod, undashed(labels[2]); len(labels) > 3 || !n.address.IsValid() {
			return impossible
		}
		return n
	}
	switch n.service.Name = labels[2]; {
	case !isLabel(n.service.Name):
		return impossible
	case len(labels) == 3:
		n.kind = kindService
	case len(labels) == 4 && isLabel(labels[3]):
		n.kind, n.member = kindMember, labels[3]
	case len(labels) == 5 && (labels[3] == "_tcp" || labels[3] == "_udp") && labels[4][0] == '_' && isLabel(labels[4][1:]):
		n.kind, n.port, n.udp = kindPort, labels[4][1:], labels[3] == "_udp"
	default:
		return impossible
	}
	return n
}

// isLabel reports whether text has the length and the characters of a Kubernetes name.
func isLabel(text string) bool {
	return text != "" && len(text) <= 63 && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

var dashes = strings.NewReplacer(".", "-", ":", "-")

// dashed writes an address as one label.
func dashed(address netip.Addr) string { return dashes.Replace(address.String()) }

// undashed returns the zero Addr if the label is no address.
func undashed(label string) netip.Addr {
	if !isLabel(label) {
		return netip.Addr{}
	}
	address, err := netip.ParseAddr(strings.ReplaceAll(label, "-", "."))
	if err != nil {
		address, _ = netip.ParseAddr(strings.ReplaceAll(label, "-", ":"))
	}
	return address
}

// reversedAddress returns the zero Addr unless the labels are a whole address's reverse name.
func reversedAddress(labels []string) (address netip.Addr) {
	slices.Reverse(labels)
	switch {
	case len(labels) == 2+4 && labels[0] == "arpa" && labels[1] == "in-addr":
		if address, _ = netip.ParseAddr(strings.Join(labels[2:], ".")); !address.Is4() {
			return netip.Addr{}
		}
	case len(labels) == 2+32 && labels[0] == "arpa" && labels[1] == "ip6":
		var groups []string
		for nibbles := range slices.Chunk(labels[2:], 4) {
			group := strings.Join(nibbles, "")
			if len(group) != 4 || !isLabel(group) {
				return netip.Addr{}
			}
			groups = append(groups, group)
		}
		address, _ = netip.ParseAddr(strings.Join(groups, ":"))
	}
	return address
}
