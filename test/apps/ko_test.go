//go:build apps

package apps

import (
	"path"
	"path/filepath"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/registry"
)

// koRegistry comes before a command's import path in the name of its image.
const koRegistry = "ko.invalid/"

// addKoImage publishes a program as ko does, the builder that Knative and Tekton use: with no shell, and not as root.
func (e env) addKoImage(importPath, binDir string) {
	e.T.Helper()
	name := path.Base(importPath)
	must(e.T, e.Registry.Add(koRegistry+importPath, registry.Image{
		Files:      map[string]registry.File{"/ko-app/" + name: {Source: filepath.Join(binDir, name)}},
		Entrypoint: []string{"/ko-app/" + name},
		Env:        []string{"PATH=/ko-app"},
		User:       "65532",
	}))
}
