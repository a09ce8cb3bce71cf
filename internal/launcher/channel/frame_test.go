package channel

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"
)

func TestAnInterestIsCutToItsLimits(t *testing.T) {
	name, address := ServiceName{Namespace: "a", Name: "b"}, netip.MustParseAddr("10.0.0.1")
	names := slices.Repeat([]ServiceName{name}, 2*MaxSubscriptions)
	var wire bytes.Buffer
	must(t, Write(&wire, ToNode{Interest: &Interest{Subscribe: names, Unsubscribe: names, Reverse: slices.Repeat([]netip.Addr{address}, 2*MaxReverse)}}))
	message, err := ReadFromAgent(&wire)
	must(t, err)
	got := message.Interest
	if !slices.Equal(got.Subscribe, names[:MaxSubscriptions]) || len(got.Unsubscribe) != MaxSubscriptions || len(got.Reverse) != MaxReverse || got.Reverse[0] != address {
		t.Errorf("got %d, %d and %d entries", len(got.Subscribe), len(got.Unsubscribe), len(got.Reverse))
	}
}
