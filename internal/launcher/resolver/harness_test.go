package resolver

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/proxy"
)

const (
	patience = time.Minute
	domain   = ".cluster.local."
)

var anyPort = netip.MustParseAddrPort("127.0.0.1:0")

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// world is a server for a pod in the namespace "shop", with its node, its proxy and the VPC's resolver.
type world struct {
	testing.TB
	view     *View
	server   *Server
	upstream netip.AddrPort
	link     *Link

	mu         sync.Mutex
	services   map[channel.ServiceName]channel.Service
	subscribed map[channel.ServiceName]bool
	silent     bool
	warnings   []string
	// served is what the proxy listens for. It fails to bind the ports in busy.
	served    map[channel.ServiceName]channel.Service
	addresses map[channel.ServiceName]netip.Addr
	inUse     map[channel.ServiceName]bool
	busy      []channel.Port
	// maxPorts, if not zero, is the most that it takes for one Service.
	maxPorts int
}

func newWorld(t testing.TB, services ...channel.Service) *world {
	w := &world{
		TB: t, services: map[channel.ServiceName]channel.Service{}, served: map[channel.ServiceName]channel.Service{},
		addresses: map[channel.ServiceName]netip.Addr{}, inUse: map[channel.ServiceName]bool{},
	}
	for _, s := range services {
		w.services[s.ServiceName] = s
	}
	w.view = NewView(w, func(message string) { w.locked(func() { w.warnings = append(w.warnings, message) }) })
	w.view.nodeWait = patience
	w.view.SetPod("shop", []channel.Port{{Number: 9080}, {Number: 5000}, {Number: 5001}}, []channel.Port{{Number: 5000}, {Number: 5001}})
	w.upstream = startUpstream(t, outsideWorld)
	var err error
	w.server, err = Listen(anyPort, "cluster.local", w.view, []netip.AddrPort{w.upstream})
	must(t, err)
	t.Cleanup(func() { _ = w.server.Close(); w.disconnect() })
	w.connect()
	return w
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) Serve(s channel.Service) (netip.Addr, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.maxPorts != 0 && len(s.Ports) > w.maxPorts {
		return netip.Addr{}, errors.New("too many ports")
	}
	for _, port := range s.Ports {
		if slices.Contains(w.busy, port.Port) {
			return netip.Addr{}, &proxy.PortInUseError{Port: port.Port}
		}
	}
	if n := len(w.addresses) + 1; !w.addresses[s.ServiceName].IsValid() {
		w.addresses[s.ServiceName] = netip.AddrFrom4([4]byte{127, 1, byte(n >> 8), byte(n)})
	}
	w.served[s.ServiceName] = s
	return w.addresses[s.ServiceName], nil
}

func (w *world) Drop(name channel.ServiceName) { w.locked(func() { delete(w.served, name) }) }

func (w *world) InUse(name channel.ServiceName) (inUse bool) {
	w.locked(func() { inUse = w.inUse[name] })
	return inUse
}

func (w *world) proxied(name string) (s channel.Service) {
	w.locked(func() { s = w.served[named(name)] })
	return s
}

func (w *world) connect() {
	link, subscribed := w.view.Connect(), map[channel.ServiceName]bool{}
	neighbours := &channel.NameChanges{Reset: true}
	w.locked(func() {
		w.link, w.subscribed = link, subscribed
		for name := range w.services {
			if name.Namespace == "shop" {
				neighbours.Added = append(neighbours.Added, name.Name)
			}
		}
	})
	link.Receive(&channel.Discovery{Namespaces: &channel.NameChanges{Reset: true, Added: []string{"shop", "other"}}, Neighbours: neighbours})
	go func() {
		_ = link.SendInterests(func(interest *channel.Interest) error {
			if news := w.reply(interest, subscribed); news != nil {
				link.Receive(news)
			}
			return nil
		})
	}()
}

func (w *world) reply(interest *channel.Interest, subscribed map[channel.ServiceName]bool) *channel.Discovery {
	w.mu.Lock()
	defer w.mu.Unlock()
	var news channel.Discovery
	for _, name := range interest.Unsubscribe {
		delete(subscribed, name)
	}
	for _, name := range interest.Subscribe {
		s, found := w.services[name]
		s.ServiceName, s.Missing, subscribed[name] = name, !found, true
		news.Services = append(news.Services, s)
	}
	if len(subscribed) > channel.MaxSubscriptions {
		w.Errorf("the node has %d subscriptions", len(subscribed))
	}
	for _, address := range interest.Reverse {
		pointer := channel.Pointer{Address: address}
		if address.String() == "10.0.0.1" || address.String() == "fd00::1" {
			pointer.Names = []string{"db-0.db.shop.svc"}
		}
		news.Pointers = append(news.Pointers, pointer)
	}
	if w.silent {
		return nil
	}
	return &news
}

func (w *world) disconnect() {
	if w.link != nil {
		w.link.Close()
		w.link = nil
	}
}

// put makes or changes a Service, and tells the agent as a node does.
func (w *world) put(s channel.Service) {
	var news channel.Discovery
	w.locked(func() {
		if w.services[s.ServiceName] = s; w.subscribed[s.ServiceName] {
			news.Services = []channel.Service{s}
		}
	})
	if s.Namespace == "shop" {
		news.Neighbours = &channel.NameChanges{Added: []string{s.Name}}
	}
	w.link.Receive(&news)
}

func (w *world) eventually(what string, condition func() bool) {
	w.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		var met bool
		if w.locked(func() { met = condition() }); met {
			return
		}
		if time.Now().After(deadline) {
			w.Fatal("never saw " + what)
		}
	}
}

func question(name string, recordType uint16) *dns.Msg {
	return new(dns.Msg).SetQuestion(name, recordType)
}

func (w *world) exchange(network string, request *dns.Msg) *dns.Msg {
	w.Helper()
	reply, _, err := (&dns.Client{Net: network, Timeout: patience}).Exchange(request, w.server.Address().String())
	must(w, err)
	return reply
}

// summary is a reply's code if it has no records, and else their sorted data.
func summary(reply *dns.Msg) string {
	var data []string
	for _, r := range reply.Answer {
		data = append(data, strings.TrimPrefix(r.String(), r.Header().String()))
	}
	if slices.Sort(data); reply.Rcode != dns.RcodeSuccess || len(data) == 0 {
		data = append(data, dns.RcodeToString[reply.Rcode])
	}
	return strings.Join(data, ", ")
}

func (w *world) expect(name string, recordType uint16, want string) {
	w.Helper()
	if got := summary(w.exchange("udp", question(name, recordType))); got != want {
		w.Errorf("%s %s gives %q, want %q", dns.TypeToString[recordType], name, got, want)
	}
}

func (w *world) expectWarnings(parts ...string) {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.EqualFunc(w.warnings, parts, strings.Contains) {
		w.Errorf("the warnings are %q, want %q", w.warnings, parts)
	}
}

// lookAlikes exist outside, and end in the name of a namespace or of a Service.
var lookAlikes = []string{"www.example.other.", "example.other.", "example.unused.", "unused.shop.", "db-0.unused.shop.", "clashing.other."}

// outsideWorld has the lookAlikes, www.example.com, and big.example.com, which needs TCP. A TXT record names the transport.
func outsideWorld(w dns.ResponseWriter, request *dns.Msg) {
	reply, q, network := new(dns.Msg).SetReply(request), request.Question[0], w.LocalAddr().Network()
	switch {
	case q.Name == "www.example.com." && q.Qtype == dns.TypeTXT:
		reply.Answer = []dns.RR{&dns.TXT{Hdr: header(q.Name, dns.TypeTXT), Txt: []string{network}}}
	case q.Name == "www.example.com.":
		reply.Answer = addressRecords(q.Name, netip.MustParseAddr("192.0.2.1"))
	case slices.Contains(lookAlikes, q.Name):
		reply.Answer = addressRecords(q.Name, netip.MustParseAddr("192.0.2.2"))
	case q.Name == "big.example.com.":
		reply.Answer = addressRecords(q.Name, addressesOf(manyEndpoints())...)
	case q.Name == "9.0.0.10.in-addr.arpa.":
		reply.Answer = []dns.RR{&dns.PTR{Hdr: header(q.Name, dns.TypePTR), Ptr: "ip-10-0-0-9.ec2.internal."}}
	default:
		reply.Rcode = dns.RcodeNameError
	}
	if network == "udp" {
		reply.Truncate(dns.MinMsgSize)
	}
	_ = w.WriteMsg(reply)
}

func startUpstream(t testing.TB, handler dns.HandlerFunc) netip.AddrPort {
	for {
		tcp, err := net.Listen("tcp", anyPort.String())
		must(t, err)
		t.Cleanup(func() { _ = tcp.Close() })
		udp, err := net.ListenPacket("udp", tcp.Addr().String())
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = udp.Close() })
		go func() { _ = dns.ActivateAndServe(tcp, nil, handler) }()
		go func() { _ = dns.ActivateAndServe(nil, udp, handler) }()
		return tcp.Addr().(*net.TCPAddr).AddrPort()
	}
}

// named takes NAME.NAMESPACE.
func named(text string) channel.ServiceName {
	name, namespace, _ := strings.Cut(text, ".")
	return channel.ServiceName{Namespace: namespace, Name: name}
}

func port(name string, number uint16) channel.ServicePort {
	return channel.ServicePort{Name: name, Port: channel.Port{Number: number}}
}

func endpoint(address, hostname string, targets ...uint16) channel.ServiceEndpoint {
	return channel.ServiceEndpoint{Address: netip.MustParseAddr(address), Hostname: hostname, Targets: targets}
}

func manyEndpoints() (endpoints []channel.ServiceEndpoint) {
	for i := range 100 {
		endpoints = append(endpoints, endpoint(fmt.Sprint("10.1.0.", i), ""))
	}
	return endpoints
}

// clusterIP has one endpoint. It takes each port followed by its target.
func clusterIP(name string, ports ...uint16) channel.Service {
	s, e := channel.Service{ServiceName: named(name)}, endpoint("10.0.0.5", "")
	for pair := range slices.Chunk(ports, 2) {
		s.Ports, e.Targets = append(s.Ports, port(fmt.Sprint("p", pair[0]), pair[0])), append(e.Targets, pair[1])
	}
	s.Endpoints = []channel.ServiceEndpoint{e}
	return s
}

func alias(name, to string) channel.Service {
	return channel.Service{ServiceName: named(name), ExternalName: to}
}
