package channel

import "net/netip"

// Network says how a pod resolves names. Without it, the task's own files are left alone.
type Network struct {
	// Hostnames are the pod's own, for its line in /etc/hosts.
	Hostnames []string `json:"hostnames,omitempty"`
	// Cluster is nil if the pod runs without Services.
	Cluster *Cluster `json:"cluster,omitempty"`
	// Nameservers, Searches and Options are the pod's dnsConfig. An option is NAME or NAME:VALUE.
	Nameservers []string `json:"nameservers,omitempty"`
	Searches    []string `json:"searches,omitempty"`
	Options     []string `json:"options,omitempty"`
	// OnlyOwn drops the task's resolver settings, as dnsPolicy None does. With a
	// Cluster, DNSHost then holds the place of the cluster's own server in Nameservers.
	OnlyOwn bool `json:"onlyOwn,omitempty"`
}

// DNSHost is where the agent answers look-ups. It is outside the proxy's range, and leaves 127.0.0.1 to a resolver of the pod's own.
const DNSHost = "127.0.0.10"

// Cluster has the agent answer the cluster's domain, and forward to Services.
type Cluster struct {
	// Domain has no dot at either end.
	Domain    string `json:"domain"`
	Namespace string `json:"namespace"`
	// OwnedPorts are declared, probed, or exposed by an image. The agent leaves them to the pod.
	OwnedPorts []Port `json:"ownedPorts,omitempty"`
	// OnlyExposed are those of them that only an image names. The agent may bind one for a Service that could not be called otherwise.
	OnlyExposed []Port `json:"onlyExposed,omitempty"`
}

// Port is a number and its protocol.
type Port struct {
	Number uint16 `json:"number"`
	UDP    bool   `json:"udp,omitempty"`
}

// Discovery is the node's news of the cluster, with any of its parts. The first on a connection comes before the Pod.
type Discovery struct {
	// Namespaces are all of the cluster's, and Neighbours are the Services in the pod's namespace.
	Namespaces *NameChanges `json:"namespaces,omitempty"`
	Neighbours *NameChanges `json:"neighbours,omitempty"`
	// TargetedPorts replaces the list of the pod's ports that a Service selects. They count as owned.
	TargetedPorts *[]Port `json:"targetedPorts,omitempty"`
	// Services are the whole new state of some that the agent subscribes to.
	Services []Service `json:"services,omitempty"`
	// Reserve replaces the Neighbours' states that the agent falls back on when it cannot ask the node.
	// It may lack some, and is less fresh than a subscription.
	Reserve *[]Service `json:"reserve,omitempty"`
	// Pointers answer an Interest's Reverse.
	Pointers []Pointer `json:"pointers,omitempty"`
}

// NameChanges edits a set of names.
type NameChanges struct {
	// Reset empties the set first.
	Reset   bool     `json:"reset,omitempty"`
	Added   []string `json:"added,omitempty"`
	Removed []string `json:"removed,omitempty"`
}

// Interest is what an agent asks of the node. Subscriptions end with the connection, so the agent repeats them on the next.
type Interest struct {
	// Subscribe is answered at once with each Service, even a Missing one, and again at each change.
	Subscribe   []ServiceName `json:"subscribe,omitempty"`
	Unsubscribe []ServiceName `json:"unsubscribe,omitempty"`
	// Reverse asks once for the names of addresses.
	Reverse []netip.Addr `json:"reverse,omitempty"`
}

// MaxSubscriptions is how many Services one pod can use at once.
const MaxSubscriptions = 1000

// ServiceName names a Service.
type ServiceName struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Service is one with a ClusterIP, unless it is Missing, Headless or has an ExternalName.
type Service struct {
	ServiceName
	Missing      bool   `json:"missing,omitempty"`
	Headless     bool   `json:"headless,omitempty"`
	ExternalName string `json:"externalName,omitempty"`
	// AffinitySeconds is not zero if the pod should keep to one endpoint until it has made no call for so long.
	AffinitySeconds int32         `json:"affinitySeconds,omitempty"`
	Ports           []ServicePort `json:"ports,omitempty"`
	// SCTPPorts are the ClusterIP's other ports, which the agent cannot forward.
	SCTPPorts []int32 `json:"sctpPorts,omitempty"`
	// Endpoints are those to use: the ready ones, or with a ClusterIP and none ready, those that still serve while they terminate.
	Endpoints []ServiceEndpoint `json:"endpoints,omitempty"`
}

// ServicePort is a port that clients call.
type ServicePort struct {
	Port
	Name string `json:"name,omitempty"`
}

// ServiceEndpoint is one backend.
type ServiceEndpoint struct {
	Address netip.Addr `json:"address"`
	// Hostname names it below a headless Service.
	Hostname string `json:"hostname,omitempty"`
	// Targets has its port for each of the Service's Ports, or zero where it has none.
	Targets []uint16 `json:"targets,omitempty"`
}

// Pointer has an address's names in the cluster, without the domain, such as "web-0.web.shop.svc". It may have none.
type Pointer struct {
	Address netip.Addr `json:"address"`
	Names   []string   `json:"names,omitempty"`
}
