// Package redact takes secret values out of the texts that become Events and waiting
// messages. The launcher uses it, and so does the node for launchers that do not.
//
// Output is trimmed, quoted and cut, so a value is matched line by line, and a long
// line by every run of 16 bytes. The text is indexed and the values pass by it once:
// time grows with their size, and memory only with the text's.
package redact

import (
	"bytes"
	"strings"
)

const (
	// Marker stands for each stretch of text that is hidden.
	Marker = "[secret]"
	// Gap stands where the start of an output was cut off. The Margin bytes after it may
	// be the end of a value, too short to recognise, so they are never shown.
	Gap = "[...]"
	// Margin is how much text is needed beyond a cut to recognise any value that crosses it.
	Margin = piece - 1
	// MaxText is how much of a text is shown. No more than a further Margin is looked at.
	MaxText = 12 << 10
	// Shortest is the length below which a value, such as "1" or "yes", would garble every text and hide nothing.
	Shortest = 4

	piece = 16
)

// search finds which bytes of one text are secret.
type search struct {
	text string
	// pairs has each two bytes that are neighbours in the text. It rules out most pieces without a look-up.
	pairs [1 << 16]bool
	// windows has, by length, each stretch of the text and whether a value has it too.
	windows [piece + 1]map[string]bool
	secret  []bool
	// clipped says that the text may have been cut with no Margin, at its end and at each of starts.
	clipped bool
	starts  []int
}

func hide(text string, values [][]byte, clipped bool) string {
	s := &search{text: text[:min(len(text), MaxText+Margin)], clipped: clipped}
	s.secret = make([]bool, len(s.text))
	for i := 1; i < len(s.text); i++ {
		s.pairs[pair(s.text[i-1], s.text[i])] = true
	}
	if clipped {
		s.starts = outputStarts(s.text)
		s.markTokens()
	}
	for _, value := range values {
		for line := range bytes.Lines(value) {
			if line = bytes.TrimSpace(line); len(line) >= Shortest {
				s.compare(line)
			}
		}
	}
	for length, windows := range s.windows {
		for at := 0; windows != nil && at+length <= len(s.text); at++ {
			if windows[s.text[at:at+length]] {
				s.mark(at, length)
			}
		}
	}
	return s.result()
}

func pair(a, b byte) uint16 { return uint16(a)<<8 | uint16(b) }

func (s *search) compare(line []byte) {
	length := min(len(line), piece)
	for end, run := 2, 1; end <= len(line); end++ {
		if run++; !s.pairs[pair(line[end-2], line[end-1])] {
			run = 1
		} else if run >= length {
			s.lookUp(line[end-length : end])
		}
	}
	for n := Shortest; s.clipped && n < length; n++ {
		if strings.HasSuffix(s.text, string(line[:n])) {
			s.mark(len(s.text)-n, n)
		}
		for _, start := range s.starts {
			if strings.HasPrefix(s.text[start:], string(line[len(line)-n:])) {
				s.mark(start, n)
			}
		}
	}
}

func (s *search) lookUp(part []byte) {
	length := len(part)
	if s.windows[length] == nil {
		s.windows[length] = map[string]bool{}
		for at := 0; at+length <= len(s.text); at++ {
			s.windows[length][s.text[at:at+length]] = false
		}
	}
	if found, inText := s.windows[length][string(part)]; inText && !found {
		s.windows[length][string(part)] = true
	}
}

func (s *search) mark(at, length int) {
	for i := at; i < at+length; i++ {
		s.secret[i] = true
	}
}

// outputStarts lists where a command's output can begin. The launcher's own
// words come first, with at most two colons: "PreStopHook failed: command exited with 1: ".
func outputStarts(text string) []int {
	starts := []int{0}
	for range 2 {
		last := starts[len(starts)-1]
		if at := strings.Index(text[last:], ": "); at >= 0 {
			starts = append(starts, last+at+len(": "))
		}
	}
	return starts
}

// markTokens goes by the shape of a JSON Web Token, since a new leader does not know those that the last one sent.
func (s *search) markTokens() {
	const jsonObject = "eyJ" // {" in base64
	inToken := func(b byte) bool {
		return b == '-' || b == '_' || b == '.' || '0' <= b && b <= '9' || 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z'
	}
	for start, end := 0, 0; start < len(s.text); start = end + 1 {
		for end = start; end < len(s.text) && inToken(s.text[end]); {
			end++
		}
		if word := s.text[start:end]; len(word) >= piece && strings.Contains(word, jsonObject) {
			s.mark(start, len(word))
		}
	}
}

func (s *search) result() string {
	var out strings.Builder
	hiding := false
	for at := 0; at < min(len(s.text), MaxText); at++ {
		switch {
		case strings.HasPrefix(s.text[at:], Gap):
			out.WriteString(Gap)
			at, hiding = at+len(Gap)+Margin-1, false
			continue
		case !s.secret[at]:
			out.WriteByte(s.text[at])
		case !hiding:
			out.WriteString(Marker)
		}
		hiding = s.secret[at]
	}
	return out.String()
}
