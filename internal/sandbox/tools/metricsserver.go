package tools

import (
	"context"
	"path/filepath"
)

// MetricsServer returns the path of metrics-server, which neither conda-forge nor Debian packages.
func MetricsServer(ctx context.Context) (string, error) {
	const name = "metrics-server"
	bin, err := goInstall(ctx, name, "sigs.k8s.io/metrics-server/cmd/metrics-server@v0.8.1")
	if err != nil {
		return "", err
	}
	return filepath.Join(bin, name), nil
}
