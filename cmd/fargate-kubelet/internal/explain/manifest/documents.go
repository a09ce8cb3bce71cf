package manifest

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"unicode/utf16"
	"unicode/utf8"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

// The limits of one file. Values are counted with every alias expanded.
const (
	MaxBytes     = 32 << 20
	MaxDepth     = 100
	maxValues    = 4_000_000
	maxObjects   = 100_000
	maxWorkloads = 10_000
	// Each list is read again for every list around it.
	maxLists = 4
)

var (
	errTooDeep  = fmt.Errorf("values are nested more than %d deep, or an alias refers to itself", MaxDepth)
	errExpanded = fmt.Errorf("with its aliases expanded, the file has more than %d values or %d MiB; split it, or use fewer aliases", maxValues, MaxBytes>>20)
	errTooMany  = fmt.Errorf("the file has more than %d documents and list items; split it", maxObjects)
)

// document is one top-level value, as JSON.
type document struct {
	line int
	json []byte
}

func readDocuments(raw []byte) ([]document, error) {
	if len(raw) > MaxBytes {
		return nil, fmt.Errorf("the file is larger than %d MiB; split it", MaxBytes>>20)
	}
	text, err := toUTF8(raw)
	if err != nil {
		return nil, err
	}
	// YAML's flow style begins as JSON does, so only a full parse tells them apart.
	if documents, ok := splitJSON(text); ok {
		left := maxValues
		for _, d := range documents {
			depth, values := measureJSON(d.json)
			if depth > MaxDepth {
				return nil, fmt.Errorf("line %d: %w", d.line, errTooDeep)
			}
			if left -= values; left < 0 {
				return nil, fmt.Errorf("the file has more than %d values; split it", maxValues)
			}
		}
		return documents, nil
	}
	return splitYAML(text)
}

func toUTF8(raw []byte) ([]byte, error) {
	var order binary.ByteOrder
	switch {
	case len(raw) < 2:
	case raw[0] == 0xff && raw[1] == 0xfe, raw[0] != 0 && raw[1] == 0:
		order = binary.LittleEndian
	case raw[0] == 0xfe && raw[1] == 0xff, raw[0] == 0 && raw[1] != 0:
		order = binary.BigEndian
	}
	if order != nil {
		units := make([]uint16, len(raw)/2)
		for i := range units {
			units[i] = order.Uint16(raw[2*i:])
		}
		raw = []byte(string(utf16.Decode(units)))
	}
	// Files that were joined have a byte order mark at the start of each.
	raw = bytes.ReplaceAll(bytes.TrimPrefix(raw, []byte("\ufeff")), []byte("\n\ufeff"), []byte("\n"))
	number := 0
	for line := range bytes.Lines(raw) {
		if number++; !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
			return nil, fmt.Errorf("line %d is not UTF-8 or UTF-16 text; save the file as UTF-8", number)
		}
	}
	return raw, nil
}

// splitJSON stops at one document more than a file may have.
func splitJSON(text []byte) (documents []document, ok bool) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	for line, counted := 1, 0; len(documents) <= maxObjects; {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return documents, errors.Is(err, io.EOF)
		}
		start := int(decoder.InputOffset()) - len(value)
		line += bytes.Count(text[counted:start], []byte("\n"))
		counted = start
		documents = append(documents, document{line, value})
	}
	return documents, true
}

// measureJSON counts keys as values.
func measureJSON(valid []byte) (deepest, values int) {
	depth, quoted := 0, false
	for i := 0; i < len(valid); i++ {
		switch c := valid[i]; {
		case c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c == '{' || c == '[':
			depth++
			values++
			deepest = max(deepest, depth)
		case c == '}' || c == ']':
			depth--
		case c == ',' || c == ':':
			values++
		}
	}
	return deepest, values
}

func splitYAML(text []byte) ([]document, error) {
	var documents []document
	left := budget{values: maxValues, bytes: MaxBytes}
	for decoder := yamlv3.NewDecoder(bytes.NewReader(text)); ; {
		var node yamlv3.Node
		if err := decoder.Decode(&node); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, fmt.Errorf("not valid YAML or JSON: %w%s", err, likelyCause(text))
		}
		if len(documents) == maxObjects {
			return nil, errTooMany
		}
		line := node.Content[0].Line
		encoded, err := left.toJSON(&node)
		if err != nil {
			return nil, fmt.Errorf("the document at line %d: %w", line, err)
		}
		documents = append(documents, document{line, encoded})
	}
}

// pasteMarks are left by copying from a page, and the parser's errors do not name them.
var pasteMarks = []struct {
	pattern *regexp.Regexp
	advice  string
}{
	{regexp.MustCompile("(?m)^```"), "is a Markdown fence: remove it"},
	{regexp.MustCompile(`(?m)^ *\t`), "is indented with a tab: use spaces"},
	{regexp.MustCompile(`\x{a0}`), "has a no-break space: use an ordinary one"},
	{regexp.MustCompile(`(?m)^ *//`), "is a // comment: remove it"},
}

func likelyCause(text []byte) string {
	for _, mark := range pasteMarks {
		if at := mark.pattern.FindIndex(text); at != nil {
			return fmt.Sprintf(" (line %d %s)", 1+bytes.Count(text[:at[0]], []byte("\n")), mark.advice)
		}
	}
	return ""
}

// budget is what a file may still expand to.
type budget struct{ values, bytes int }

// toJSON ends in kubectl's own conversion, so that 0644 and "yes" mean what they do there.
func (b *budget) toJSON(node *yamlv3.Node) ([]byte, error) {
	if err := b.spend(node, 0); err != nil {
		return nil, err
	}
	if err := tidy(node); err != nil {
		return nil, err
	}
	text, err := yamlv3.Marshal(node)
	if err != nil {
		return nil, err
	}
	return yaml.YAMLToJSON(text)
}

func (b *budget) spend(node *yamlv3.Node, depth int) error {
	b.values--
	b.bytes -= len(node.Value)
	switch {
	case depth > MaxDepth:
		return errTooDeep
	case b.values < 0 || b.bytes < 0:
		return errExpanded
	case node.Alias != nil:
		return b.spend(node.Alias, depth+1)
	}
	for _, child := range node.Content {
		if err := b.spend(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// tidy refuses a repeated key, and leaves only what survives being written again.
func tidy(node *yamlv3.Node) error {
	node.HeadComment, node.LineComment, node.FootComment = "", "", ""
	node.Style &^= yamlv3.FlowStyle
	if node.Style&(yamlv3.LiteralStyle|yamlv3.FoldedStyle) != 0 {
		node.Style = yamlv3.DoubleQuotedStyle
	}
	seen := map[string]bool{}
	for i, child := range node.Content {
		if node.Kind == yamlv3.MappingNode && i%2 == 0 && child.Kind == yamlv3.ScalarNode && child.Value != "<<" {
			if seen[child.Value] {
				return fmt.Errorf("the key %.64q is repeated on line %d; remove one, or put --- between objects", child.Value, child.Line)
			}
			seen[child.Value] = true
		}
		if err := tidy(child); err != nil {
			return err
		}
	}
	return nil
}
