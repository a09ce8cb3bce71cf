package tools

import (
	"context"
	"os"
	"time"
)

func goInstall(ctx context.Context, name, module string) (binDir string, err error) {
	built, err := cacheEntry(name, module)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithTimeout(ctx, 30*time.Minute)
	defer cancel()
	return built.fill(ctx, func(dir string) error {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		return runGo(ctx, dir, "Building "+name, []string{"GOBIN=" + built.bin()}, "install", module)
	})
}
