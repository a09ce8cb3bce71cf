package images

import (
	"slices"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func TestExposedPorts(t *testing.T) {
	exposed := map[string]struct{}{"80": {}, "443/TCP": {}, "7000-7002/tcp": {}, "1-65535/udp": {}, "9/sctp": {}, "0": {}, "65536": {}, "http": {}}
	image, err := fromConfig(&v1.ConfigFile{Config: v1.Config{ExposedPorts: exposed}}, "amd64")
	if err != nil || !slices.Equal(image.TCPPorts, []uint16{443, 7000, 7001, 7002, 80}) || len(image.UDPPorts) != maxExposedPorts {
		t.Errorf("got %v, %d UDP ports and %v", image.TCPPorts, len(image.UDPPorts), err)
	}
}
