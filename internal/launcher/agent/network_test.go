package agent

import (
	"fmt"
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/etc"
)

func TestOutsideNamesGoToTheResolversOfThePodsPolicy(t *testing.T) {
	task := etc.Original{ResolvConf: "nameserver 10.0.0.2\n"}
	for title, c := range map[string]struct {
		spec channel.Network
		want string
	}{
		"ClusterFirst":               {channel.Network{Nameservers: []string{"192.0.2.1"}}, "[10.0.0.2:53]"},
		"None":                       {channel.Network{OnlyOwn: true, Nameservers: []string{"192.0.2.1", "2001:db8::1"}}, "[192.0.2.1:53 [2001:db8::1]:53]"},
		"None, with only kube-dns":   {channel.Network{OnlyOwn: true}, "[10.0.0.2:53]"},
		"None, with the agent's own": {channel.Network{OnlyOwn: true, Nameservers: []string{dnsHost.String()}}, "[10.0.0.2:53]"},
	} {
		if got := fmt.Sprint(upstreams(&c.spec, task)); got != c.want {
			t.Errorf("%s: got %s, want %s", title, got, c.want)
		}
	}
}
