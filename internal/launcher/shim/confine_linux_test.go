package shim

import (
	"slices"
	"testing"
)

func TestMountsBelow(t *testing.T) {
	const mountInfo = `1 0 0:1 / / rw - overlay overlay rw
2 1 0:2 / /data rw - ext4 /dev/a rw
3 1 0:2 / /data/my\040"files" ro - ext4 /dev/a rw
4 1 0:2 / /database rw - ext4 /dev/a rw
`
	for dir, want := range map[string][]string{"/": {"/data", `/data/my "files"`, "/database"}, "/data": {`/data/my "files"`}} {
		if got := mountsBelow(dir, mountInfo); !slices.Equal(got, want) {
			t.Errorf("below %s: got %q, want %q", dir, got, want)
		}
	}
}
