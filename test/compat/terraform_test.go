//go:build compat

package compat

import (
	"path"
	"regexp"
	"strings"
	"testing"
)

// These rely on the layout that tofu fmt gives, which make test-stack enforces.
var (
	blockPattern    = regexp.MustCompile(`(?ms)^(variable|output|resource|module|moved) ([^\n]*?) ?\{$(.*?)^\}`)
	fieldPattern    = regexp.MustCompile(`(?m)^    (\w+) += (optional\()?([^,\n]*?)(?:,.*)?$`)
	objectPattern   = regexp.MustCompile(`(?ms)^  type += [^\n]*\{$(.*?)^  \}`)
	instancePattern = regexp.MustCompile(`(?m)^      ([\w-]+) = \{$`)
)

// terraform lists the inputs and outputs of the module and its example, and the addresses in a state.
func terraform(t *testing.T, tr tree) (l list) {
	for _, file := range tr.files(t, ".tf") {
		module := path.Dir(file) + ":"
		if !strings.HasPrefix(file, "terraform/") {
			continue
		}
		source := tr.read(t, file)
		for _, block := range blockPattern.FindAllStringSubmatch(source, -1) {
			kind, name, body := block[1], strings.NewReplacer(`" "`, ".", `"`, "").Replace(block[2]), block[3]
			switch kind {
			case "variable":
				l.addInput(module+" input "+name, body)
			case "output":
				l.offer(module, "output", name)
			case "module":
				l.addAddress(module+" address module."+name, body, source)
			case "resource":
				l.addAddress(module+" address "+name, body, source)
			case "moved":
				// The state follows, in whichever way the old address had instances.
				for _, index := range []string{"", "[count]", "[key]"} {
					l.offer(module, "address", attribute(body, "from")+index)
				}
			}
		}
	}
	return l
}

func (l *list) addInput(input, body string) {
	l.offer(input)
	l.offer(input, "as", attribute(body, "type"))
	if attribute(body, "nullable") != "false" {
		l.offer(input, "as null")
	}
	if attribute(body, "default") == "" {
		l.demands = append(l.demands, demand{what: input})
	}
	if object := objectPattern.FindStringSubmatch(body); object != nil {
		for _, field := range fieldPattern.FindAllStringSubmatch(object[1], -1) {
			l.offer(input+"."+field[1], "as", strings.TrimRight(field[3], ")"))
			if field[2] == "" {
				l.demands = append(l.demands, demand{input + "." + field[1], input})
			}
		}
	}
}

// addAddress includes the keys of the instances, where a local of the same file spells them out.
func (l *list) addAddress(address, body, source string) {
	switch each := attribute(body, "for_each"); {
	case attribute(body, "count") != "":
		l.offer(address + "[count]")
	case each == "":
		l.offer(address)
	default:
		l.offer(address + "[key]")
		local := regexp.MustCompile(`(?ms)^  ` + regexp.QuoteMeta(strings.TrimPrefix(each, "local.")) + ` += [^\n]*\($.*?^  \)`).FindString(source)
		for _, key := range instancePattern.FindAllStringSubmatch(local, -1) {
			l.offer(address + `["` + key[1] + `"]`)
		}
	}
}

// attribute returns the first line of an attribute's value, or "".
func attribute(body, name string) string {
	if match := regexp.MustCompile(`(?m)^  ` + name + ` += (.*)$`).FindStringSubmatch(body); match != nil {
		return match[1]
	}
	return ""
}
