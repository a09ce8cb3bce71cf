package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

const loadTimeout = 30 * time.Minute

func loadCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "load [flags] NAME=PATH...",
		Short: "Add or replace images in a running sandbox",
		Long: "Add or replace images in a running sandbox.\n\n" + imageHelp + "\n\n" +
			"Running containers keep the image that they have. As with a real registry, the node remembers a\n" +
			"tag's entrypoint, command and user for a minute, so a new tag is the quickest way to change those.",
		Example: "  fargate-sandbox load my-app:2=my-app.tar\n  docker save my-app:2 | fargate-sandbox load my-app:2=-",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("give an image as NAME=PATH, such as my-app:1=my-app.tar")
			}
			images, err := parseImages(args)
			if err != nil {
				return err
			}
			for _, image := range images {
				if err := requestLoad(cmd.Context(), dir, image); err != nil {
					return err
				}
				fmt.Fprintf(cmd.OutOrStdout(), "Loaded %s.\n", image.name)
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&dir, "dir", defaultDir, "the running sandbox's folder")
	return cmd
}

// loadFolder is private to the sandbox's user, since whoever reaches the socket in it has the sandbox read files.
func loadFolder(dir string) string { return filepath.Join(dir, "fargate-load") }

// socketIn names the socket through its open folder, as a socket's path may have only about 100 bytes.
func socketIn(folder *os.File) string { return fmt.Sprintf("/proc/self/fd/%d/socket", folder.Fd()) }

// serveLoads answers the load command until stop is called.
func serveLoads(dir string, load func(name, path string) error) (stop func(), err error) {
	if err := errors.Join(os.RemoveAll(loadFolder(dir)), os.Mkdir(loadFolder(dir), 0o700)); err != nil {
		return nil, err
	}
	folder, err := os.Open(loadFolder(dir))
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socketIn(folder)})
	_ = folder.Close()
	if err != nil {
		return nil, fmt.Errorf("listen in %s: %w", loadFolder(dir), err)
	}
	listener.SetUnlinkOnClose(false)
	server := &http.Server{ReadTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if err := load(request.FormValue("name"), request.FormValue("path")); err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	return func() {
		_ = server.Close()
		_ = os.RemoveAll(loadFolder(dir))
	}, nil
}

func requestLoad(ctx context.Context, dir string, image savedImage) error {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	folder, err := os.Open(loadFolder(dir))
	if err != nil {
		return unreachable(dir, err)
	}
	defer folder.Close()
	path, remove, err := share(ctx, image.path, folder.Name())
	if err != nil {
		return fmt.Errorf("load image %s from %s: %w", image.name, image.path, err)
	}
	defer remove()

	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socketIn(folder))
	}}}
	query := url.Values{"name": {image.name}, "path": {path}}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://localhost/?"+query.Encode(), nil)
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return unreachable(dir, errors.Unwrap(err)) // without the URL
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusOK {
		return nil
	}
	refusal, _ := io.ReadAll(response.Body)
	return errors.New(strings.Replace(strings.TrimSpace(string(refusal)), path, image.path, 1))
}

func unreachable(dir string, err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("no sandbox with real containers is running in %s: start one with fargate-sandbox up, or pass its --dir", dir)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("the sandbox in %s is another user's: run this as the user who started it", dir)
	}
	return fmt.Errorf("no answer from the sandbox in %s: %w", dir, err)
}

// share returns a path by which another process can read the same. It copies a pipe's content into a folder.
func share(ctx context.Context, path, folder string) (shared string, remove func(), err error) {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		if info, err := os.Stat(target); err == nil && (info.IsDir() || info.Mode().IsRegular()) {
			shared, err = filepath.Abs(target)
			return shared, func() {}, err
		}
	}
	spool, err := os.CreateTemp(folder, "archive-")
	if err != nil {
		return "", nil, err
	}
	remove = func() { _ = os.Remove(spool.Name()) }
	err = untilDone(ctx, func() error { return copyFrom(path, spool) })
	if err = errors.Join(err, spool.Close()); err == nil {
		shared, err = filepath.Abs(spool.Name())
	}
	if err != nil {
		remove()
	}
	return shared, remove, err
}

func copyFrom(path string, to io.Writer) error {
	from, err := os.Open(path)
	if err != nil {
		return err
	}
	defer from.Close()
	_, err = io.Copy(to, from)
	return err
}
