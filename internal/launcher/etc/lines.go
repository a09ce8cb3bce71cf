package etc

import (
	"iter"
	"strings"
)

// entries yields the words of each line that has any outside a comment.
func entries(text string) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		for line := range strings.Lines(text) {
			if comment := strings.IndexAny(line, "#;"); comment >= 0 {
				line = line[:comment]
			}
			if fields := strings.Fields(line); len(fields) > 0 && !yield(fields) {
				return
			}
		}
	}
}

func joinLines(lines []string) string { return strings.Join(lines, "\n") + "\n" }

// withLines returns text, followed by the lines that it lacks.
func withLines(text, lines string) string {
	whole := text
	if whole != "" && !strings.HasSuffix(whole, "\n") {
		whole += "\n"
	}
	present := map[string]bool{}
	for line := range strings.Lines(whole) {
		present[line] = true
	}
	var missing strings.Builder
	for line := range strings.Lines(lines) {
		if !present[line] {
			missing.WriteString(line)
		}
	}
	if missing.Len() == 0 {
		return text
	}
	return whole + missing.String()
}
