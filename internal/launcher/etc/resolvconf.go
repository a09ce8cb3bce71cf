package etc

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// The kubelet's limits.
const (
	maxServers     = 3
	maxSearches    = 32
	maxSearchChars = 2048
	maxDomainChars = 253
)

const noServices = "the names of Services will not resolve"

type resolvConf struct{ servers, searches, options []string }

// Upstreams returns the servers for a pod's outside names: the task's, unless the pod has put its own in their place.
func (o Original) Upstreams(network *channel.Network) (servers []netip.Addr) {
	for _, server := range o.outsideServers(network) {
		if address, err := netip.ParseAddr(server); err == nil {
			servers = append(servers, address)
		}
	}
	return servers
}

// Searches returns the domains that a pod searches besides the cluster's own.
func (o Original) Searches(network *channel.Network) []string {
	if network.OnlyOwn {
		return network.Searches
	}
	return append(parseResolvConf(o.ResolvConf).searches, network.Searches...)
}

func (o Original) outsideServers(network *channel.Network) (servers []string) {
	tasks := parseResolvConf(o.ResolvConf).servers
	if !network.OnlyOwn {
		return unique(tasks)
	}
	for _, server := range network.Nameservers {
		if server == channel.DNSHost {
			// The cluster's server would ask the VPC's resolver, which alone knows the private zones.
			servers = append(servers, tasks...)
		} else {
			servers = append(servers, server)
		}
	}
	return unique(servers)
}

// wantedResolvConf returns no file if the task's own will do.
func wantedResolvConf(network *channel.Network, original Original, dns netip.Addr) ([]File, []string) {
	conf, loss := parseResolvConf(original.ResolvConf), "dnsPolicy and dnsConfig will have no effect"
	ownServers := network.Nameservers
	switch cluster := network.Cluster; {
	case network.OnlyOwn && cluster != nil && dns.IsValid():
		// The agent stands in for the cluster's server, and passes other names on to the pod's own.
		conf, ownServers, loss = resolvConf{servers: []string{dns.String()}}, nil, noServices
	case network.OnlyOwn && cluster != nil:
		conf, ownServers = resolvConf{}, original.outsideServers(network)
	case network.OnlyOwn:
		conf = resolvConf{}
	case cluster != nil && dns.IsValid():
		// The task's servers are left out, since musl asks all at once and would take their "no such name".
		conf = resolvConf{
			servers:  []string{dns.String()},
			searches: append([]string{cluster.Namespace + ".svc." + cluster.Domain, "svc." + cluster.Domain, cluster.Domain}, conf.searches...),
			options:  []string{"ndots:5"},
		}
		loss = noServices
	case len(network.Nameservers)+len(network.Searches)+len(network.Options) == 0:
		return nil, nil
	}
	conf.servers = unique(append(conf.servers, ownServers...))
	conf.searches = unique(append(conf.searches, network.Searches...))
	conf.options = mergeOptions(conf.options, network.Options)
	warnings := conf.fit()
	return []File{{Path: ResolvConfPath, Text: conf.String(), Loss: loss}}, warnings
}

func parseResolvConf(text string) (conf resolvConf) {
	for fields := range entries(text) {
		switch values := fields[1:]; fields[0] {
		case "nameserver":
			conf.servers = append(conf.servers, values[:min(1, len(values))]...)
		case "search", "domain":
			conf.searches = nil
			for _, domain := range values {
				if domain = strings.TrimRight(domain, "."); domain != "" {
					conf.searches = append(conf.searches, domain)
				}
			}
		case "options":
			conf.options = mergeOptions(conf.options, values)
		}
	}
	return conf
}

// mergeOptions lets a later option replace an earlier one of the same name.
func mergeOptions(earlier, later []string) (merged []string) {
	places := map[string]int{}
	for _, option := range slices.Concat(earlier, later) {
		name, _, _ := strings.Cut(option, ":")
		if place, seen := places[name]; seen {
			merged[place] = option
		} else {
			places[name], merged = len(merged), append(merged, option)
		}
	}
	return merged
}

func unique(values []string) []string {
	seen := map[string]bool{}
	return slices.DeleteFunc(values, func(value string) bool {
		repeated := seen[value]
		seen[value] = true
		return repeated
	})
}

// fit drops what a resolver could not take, and says so.
func (c *resolvConf) fit() (warnings []string) {
	if len(c.servers) > maxServers {
		c.servers = c.servers[:maxServers]
		warnings = append(warnings, "Nameserver limits were exceeded, some nameservers have been omitted, the applied nameserver line is: "+strings.Join(c.servers, " "))
	}
	asked := len(c.searches)
	c.searches = slices.DeleteFunc(c.searches[:min(asked, maxSearches)], func(domain string) bool { return len(domain) > maxDomainChars })
	for len(strings.Join(c.searches, " ")) > maxSearchChars {
		c.searches = c.searches[:len(c.searches)-1]
	}
	if len(c.searches) < asked {
		warnings = append(warnings, "Search Line limits were exceeded, some search paths have been omitted, the applied search line is: "+strings.Join(c.searches, " "))
	}
	// The API server lets any text be an option.
	breaksLine := func(option string) bool { return strings.ContainsFunc(option, unicode.IsControl) }
	if i := slices.IndexFunc(c.options, breaksLine); i >= 0 {
		warnings = append(warnings, fmt.Sprintf("Options with a control character have been omitted, such as %.64q: correct dnsConfig.options", c.options[i]))
		c.options = slices.DeleteFunc(c.options, breaksLine)
	}
	return warnings
}

func (c resolvConf) String() string {
	var lines []string
	if len(c.searches) > 0 {
		lines = append(lines, "search "+strings.Join(c.searches, " "))
	}
	for _, server := range c.servers {
		lines = append(lines, "nameserver "+server)
	}
	if len(c.options) > 0 {
		lines = append(lines, "options "+strings.Join(c.options, " "))
	}
	return joinLines(lines)
}
