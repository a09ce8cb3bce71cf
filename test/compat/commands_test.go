//go:build compat

package compat

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	commandList = regexp.MustCompile(`(?m)^Available Commands:\n((?:  .*\n)+)`)
	flagLine    = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)(?: (\S+))?  .*$`)
	flagAlias   = regexp.MustCompile(`also (--[\w-]+)`)
	// Help shows a flag's type, unless its usage has a word such as "file" for the value.
	flagType = regexp.MustCompile(`^(|(string|u?int|float|duration|bool)\w*)$`)
)

// flags reads the help of every command. The launcher has none: only a node starts it.
func flags(t *testing.T, tr tree) (l list) {
	var visit func(command ...string)
	visit = func(command ...string) {
		name, program, help := strings.Join(command, " "), filepath.Join(tr.bin, command[0]), slices.Concat(command[1:], []string{"--help"})
		text := tr.run(t, program, help...)
		l.offer("command", name)
		for _, match := range flagLine.FindAllStringSubmatch(text, -1) {
			shorthand, flag, kind := match[1], match[2], match[3]
			if !flagType.MatchString(kind) {
				kind = "string"
			}
			l.offer("flag", name, flag, cmp.Or(kind, "bool"))
			if shorthand != "" {
				l.offer("flag", name, shorthand, "for", flag)
			}
			alias := flagAlias.FindStringSubmatch(match[0])
			if alias != nil && exec.CommandContext(t.Context(), program, append(help, alias[1]+"=1")...).Run() == nil {
				l.offer("flag", name, alias[1], "for", flag)
			}
		}
		if commands := commandList.FindStringSubmatch(text); commands != nil {
			for line := range strings.Lines(commands[1]) {
				visit(slices.Concat(command, strings.Fields(line)[:1])...)
			}
		}
	}
	visit("fargate-kubelet")
	visit("fargate-sandbox")
	return l
}

// variablesAndMetrics builds the tree's fargate-kubelet with testdata/list.go added, and runs it.
// From outside, a variable may have no visible effect, and a metric has no series until it is used.
func variablesAndMetrics(t *testing.T, tr tree) (l list) {
	added, err := filepath.Abs("testdata/list.go")
	must(t, err)
	// The name sorts last, so that the command's own init functions run first.
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{filepath.Join(tr.source, "cmd/fargate-kubelet/zz.go"): added}})
	must(t, err)
	overlayPath := filepath.Join(t.TempDir(), "overlay.json")
	must(t, os.WriteFile(overlayPath, overlay, 0o600))
	out := tr.run(t, "go", "run", "-buildvcs=false", "-overlay", overlayPath, "./cmd/fargate-kubelet")
	return list{offers: strings.FieldsFunc(out, func(r rune) bool { return r == '\n' })}
}
