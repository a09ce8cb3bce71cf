package redact

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func setOf(values ...string) *Set {
	s := new(Set)
	for i, value := range values {
		s.Put(fmt.Sprint(i), [][]byte{[]byte(value)})
	}
	return s
}

func randomText(random *rand.Rand, alphabet string, length int) string {
	text := make([]byte, length)
	for i := range text {
		text[i] = alphabet[random.IntN(len(alphabet))]
	}
	return string(text)
}

const capitals = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

func TestHide(t *testing.T) {
	long := randomText(rand.New(rand.NewPCG(1, 1)), capitals, 20<<10)
	for name, c := range map[string]struct {
		text   string
		values []string
		want   string
	}{
		"trimmed":              {"probe failed: hunter2 refused", []string{"hunter2\n"}, "probe failed: [secret] refused"},
		"one line":             {"key line-two", []string{"line-one\r\nline-two"}, "key [secret]"},
		"one inside another":   {"admin:admin-pass", []string{"admin", "admin-pass"}, "[secret]:[secret]"},
		"overlapping":          {"<abcdef>", []string{"abcd", "cdef"}, "<[secret]>"},
		"too short":            {"exit 1 yes", []string{"1", "", "yes"}, "exit 1 yes"},
		"parts of the marker":  {"failed: [sec", []string{strings.Repeat("[sec\nret]\n", 18)}, "failed: [secret]"},
		"the middle of a line": {"got " + long[5000:5016] + "!", []string{long}, "got [secret]!"},
		"longer than the text": {"got " + long, []string{long}, "got [secret]"},
		"binary":               {"<\xff\x00\xfe\x01>", []string{"\xff\x00\xfe\x01"}, "<[secret]>"},
		"after a gap":          {"failed: " + Gap + "er2 and so on, then hunter2", []string{"hunter2"}, "failed: [...]then [secret]"},
		"a word that ends one": {"failed: ready", []string{"already"}, "failed: ready"},
	} {
		if got := setOf(c.values...).Hide(c.text); got != c.want {
			t.Errorf("%s: got %.200q, want %q", name, got, c.want)
		}
	}
}

func TestHideClipped(t *testing.T) {
	for text, want := range map[string]string{
		"Readiness probe failed: got correct-h":                       "Readiness probe failed: got [secret]",
		"Readiness probe failed: -staple was refused":                 "Readiness probe failed: [secret] was refused",
		"PreStopHook failed: command exited with 1: aple was refused": "PreStopHook failed: command exited with 1: [secret] was refused",
		"failed: token=eyJhbGciOiJSUzI1NiJ9.eyJhdWQiOltdfQ.c2ln-_ !":  "failed: token=[secret] !",
		"failed: a correct answer":                                    "failed: a correct answer",
	} {
		if got := setOf("correct-horse-battery-staple").HideClipped(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// Secrets are in capitals and all else is not, so any capital that is left has leaked.
func TestNoByteOfAValueSurvivesACut(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 25 {
		var values []string
		var output strings.Builder
		for output.Len() < 2*MaxText {
			value := randomText(random, capitals, Shortest+random.IntN(2<<random.IntN(12)))
			values = append(values, value)
			output.WriteString(value + randomText(random, "abc \n", random.IntN(20)))
		}
		text := "failed: " + Gap + output.String()[random.IntN(MaxText/2):]
		if got := setOf(values...).Hide(text[:MaxText+Margin]); strings.ContainsAny(got, capitals) || !strings.Contains(got, Marker) {
			t.Fatalf("round %d left %q", round, got)
		}
	}
}

func TestEarlierValuesAreKeptWithinABound(t *testing.T) {
	var s Set
	for _, value := range []string{"first", "second", "first", "third"} {
		s.Put("volume", [][]byte{[]byte(value)})
	}
	if got := s.Hide("first second third"); got != "[secret] [secret] [secret]" {
		t.Errorf("after rotations: %q", got)
	}
	for _, filler := range []byte("wxyz") {
		s.Put("volume", [][]byte{bytes.Repeat([]byte{filler}, MaxEarlier/2-perValue)})
	}
	if got := s.Hide("first " + strings.Repeat("x", piece)); got != "first [secret]" || s.Size() > MaxEarlier*3/2 {
		t.Errorf("past the bound: %q, with %d bytes", got, s.Size())
	}
}

func TestTextIsWithheldWhileThereIsTooMuchToCheck(t *testing.T) {
	var s Set
	s.Put("volume", [][]byte{make([]byte, MaxPresent)})
	if got := s.Hide("text"); got != Withheld || s.Size() != 0 {
		t.Errorf("got %q, with %d bytes", got, s.Size())
	}
	s.Put("volume", nil)
	if got := s.Hide("text"); got != "text" {
		t.Errorf("once the volume has shrunk: %q", got)
	}
}

// BenchmarkHide checks the longest output against values that share its alphabet, which is the slowest case.
func BenchmarkHide(b *testing.B) {
	for _, lineLength := range []int{6, 1 << 20} {
		for _, megabytes := range []int{1, 10} {
			b.Run(fmt.Sprintf("line=%d/MB=%d", lineLength, megabytes), func(b *testing.B) {
				random := rand.New(rand.NewPCG(1, 3))
				var values []string
				for range megabytes {
					value := []byte(randomText(random, capitals, 1e6))
					for at := lineLength; at < len(value); at += lineLength {
						value[at] = '\n'
					}
					values = append(values, string(value))
				}
				s, text := setOf(values...), randomText(random, capitals, 10<<10)
				b.ReportAllocs()
				for b.Loop() {
					s.Hide(text)
				}
			})
		}
	}
}
