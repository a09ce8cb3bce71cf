package containers

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/network"
)

func TestNameFilesUnderEachReading(t *testing.T) {
	f := start(t)
	first := shell("first", "for f in hosts hostname resolv.conf; do echo mark >>/etc/$f; done")
	first.Essential = aws.Bool(false)
	main := shell("main", `cd /etc; head -2 resolv.conf; cat hosts hostname resolv.conf | grep -c mark
for f in hosts hostname resolv.conf; do (echo >>$f) 2>/dev/null && echo $f; done`)
	main.ReadonlyRootFilesystem = aws.Bool(true)
	main.DependsOn = []types.ContainerDependency{{ContainerName: first.Name, Condition: types.ContainerConditionSuccess}}
	for readings, want := range map[localaws.Readings][]string{
		{}:                            {"3"},
		{NameFilesPerContainer: true}: {"0"},
		{NameFilesStayWritable: true}: {"3", "hosts", "hostname", "resolv.conf"},
	} {
		f.SetReadings(readings)
		f.wantLogs(f.run(of(first, main)), append([]string{"nameserver " + network.Gateway, "search ec2.internal"}, want...)...)
	}
}

func TestResolverKnowsOnlyWhatItIsGiven(t *testing.T) {
	f := start(t)
	resolver, err := Resolver()
	f.must(err)
	var many []netip.Addr // too many for a datagram
	for i := range byte(200) {
		many = append(many, netip.AddrFrom4([4]byte{10, 200, 255, i}))
	}
	resolver.Set("Many.example", many...)
	asked := map[string]bool{}
	client := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, protocol, _ string) (net.Conn, error) {
		asked[protocol] = true
		return new(net.Dialer).DialContext(ctx, protocol, network.Gateway+":53")
	}}
	if got, err := client.LookupNetIP(t.Context(), "ip4", "many.example."); len(got) != len(many) || !asked["udp"] || !asked["tcp"] {
		t.Errorf("got %d addresses over %v: %v", len(got), asked, err)
	}
	var failure *net.DNSError
	if _, err := client.LookupNetIP(t.Context(), "ip4", "other.example."); !errors.As(err, &failure) || !failure.IsNotFound {
		t.Errorf("an unknown name gave %v", err)
	}
}
