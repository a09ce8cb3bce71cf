package channel

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func oddText(random *rand.Rand) string {
	parts := []string{"a", "é", "\x01", "<", "\n", "\\", `"`, "\u2028", `"data":null`, `{"path":"","data":null,"mode":0}`}
	var text strings.Builder
	for range random.IntN(6) {
		text.WriteString(parts[random.IntN(len(parts))])
	}
	return text.String()
}

func TestAVolumeArrivesWholeAndWithinItsSize(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		v := Volume{Name: oddText(random), Stamp: oddText(random), Dirs: []string{oddText(random)}, Group: new(random.Int64())}
		for range random.IntN(4) {
			data := bytes.Repeat([]byte{byte(random.Int())}, random.IntN(1<<random.IntN(17)))
			v.Files = append(v.Files, File{Path: oddText(random), Data: data, Mode: 0o777, Owner: new(int64(math.MaxInt64)), Secret: random.IntN(2) == 0})
		}
		var wire bytes.Buffer
		must(t, WriteVolume(&wire, v))
		if size := wire.Len() - 4; size > v.WireSize() {
			t.Fatalf("%d bytes, and WireSize is %d", size, v.WireSize())
		}
		var got ToAgent
		must(t, Read(&wire, MaxToAgent, &got))
		if len(got.Volumes[0].Files) == 0 {
			got.Volumes[0].Files = nil
		}
		if !reflect.DeepEqual(got, ToAgent{Volumes: []Volume{v}}) || wire.Len() > 0 {
			t.Fatalf("sent %+v, got %+v", v, got)
		}
	}
}

func TestAVolumeThatIsTooLargeWritesNothing(t *testing.T) {
	var wire bytes.Buffer
	err := WriteVolume(&wire, Volume{Files: slices.Repeat([]File{{Data: make([]byte, 1e6)}}, 26)})
	if !errors.Is(err, ErrTooLarge) || wire.Len() > 0 {
		t.Errorf("got %v after %d bytes", err, wire.Len())
	}
}

func TestAPodsWireSizeIsClose(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		text := func() string { return strings.Repeat(oddText(random)+"\xff", 50) }
		pod := Pod{Secrets: [][]byte{[]byte(text())}, Containers: []Container{{Argv: []string{text(), text()}, Env: map[string]string{text(): text()}}, {}}}
		var wire bytes.Buffer
		must(t, Write(&wire, ToAgent{Pod: &pod}))
		if spare := pod.WireSize() - (wire.Len() - 4); spare < 0 || spare > 100 || pod.Containers[0].Env == nil {
			t.Fatalf("WireSize is off by %d for %+v", spare, pod)
		}
	}
}

func TestDigestNamesWhatIsOnDisk(t *testing.T) {
	seen := map[[32]byte]bool{}
	for _, v := range []Volume{
		{}, {Name: "a"}, {Scratch: true}, {Group: new(int64(0))}, {Dirs: []string{"a", "b"}}, {Dirs: []string{"a b"}}, {Dirs: []string{"a b"}, LateDirs: 1}, {Files: []File{{}}},
		{Files: []File{{Path: "a"}}}, {Files: []File{{Data: []byte("a")}}}, {Files: []File{{Data: []byte("b")}}}, {Files: []File{{Mode: 1}}}, {Files: []File{{Owner: new(int64(0))}}},
	} {
		if seen[v.Digest()] {
			t.Errorf("%+v has another's digest", v)
		}
		seen[v.Digest()] = true
	}
	if !seen[Volume{Stamp: "s", Files: []File{{Secret: true}}}.Digest()] {
		t.Error("a stamp or a mark changes the digest")
	}
}

func TestListsFromAnAgentAreCutShort(t *testing.T) {
	var wire bytes.Buffer
	must(t, Write(&wire, ToNode{
		Report: &Report{Seq: 3, Containers: make([]ContainerReport, 1000)}, Redacted: true,
		Events: make([]Event, 1000), Usage: &Usage{Containers: make([]ContainerUsage, 1000)},
	}))
	got, err := ReadFromAgent(&wire)
	must(t, err)
	want := ToNode{
		Report: &Report{Seq: 3, Containers: make([]ContainerReport, MaxContainers)}, Redacted: true,
		Events: make([]Event, MaxEvents), Usage: &Usage{Containers: make([]ContainerUsage, MaxContainers)},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
