package tools

import (
	"context"
	"errors"
	"path/filepath"
)

const (
	linterPackage = "golangci-lint=2.12.2"
	linterModule  = "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0"
)

// Linter returns the path of a pinned golangci-lint. One on PATH is passed
// over, since findings differ between versions.
func Linter(ctx context.Context) (string, error) {
	const name = "golangci-lint"
	bin, err := Conda(ctx, name, linterPackage)
	if err != nil && ctx.Err() == nil {
		if !errors.Is(err, ErrNoMicromamba) {
			progress("%v", err)
		}
		bin, err = goInstall(ctx, name, linterModule)
	}
	if err != nil {
		return "", err
	}
	return filepath.Join(bin, name), nil
}
