package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

const (
	standardInput = "/dev/stdin"
	imageHelp     = `NAME is the image's name as pods give it. PATH is an archive from docker save or an OCI layout,
as a folder or a tar file, which gzip or zstd may have compressed; - is standard input. Of several
images the one called NAME is taken, and of several platforms this machine's.`
)

// savedImage is a NAME=PATH argument.
type savedImage struct{ name, path string }

// parseImages finds what mistakes it can before anything starts.
func parseImages(args []string) (images []savedImage, err error) {
	seen := map[string]bool{}
	for _, arg := range args {
		imageName, path, _ := strings.Cut(arg, "=")
		if imageName == "" || path == "" {
			return nil, fmt.Errorf("%q is not NAME=PATH, such as my-app:1=my-app.tar", arg)
		}
		ref, err := name.ParseReference(imageName)
		if err != nil {
			return nil, fmt.Errorf("%q is not an image's name, such as my-app:1 or example.com/team/app:1, in lower case", imageName)
		}
		if seen[ref.Name()] {
			return nil, fmt.Errorf("the image %s is given twice", imageName)
		}
		seen[ref.Name()] = true
		if path, err = expand(path); err != nil {
			return nil, err
		}
		if path == standardInput && slices.ContainsFunc(images, func(earlier savedImage) bool { return earlier.path == path }) {
			return nil, errors.New("standard input can be read only once: save the images to a file, and give its path for each")
		}
		if _, err := os.Stat(path); err != nil {
			return nil, fmt.Errorf("load image %s from %s: %w", imageName, path, errors.Unwrap(err))
		}
		images = append(images, savedImage{imageName, path})
	}
	return images, nil
}

// expand reads "-", and the "~" that shells leave alone in the middle of a word.
func expand(path string) (string, error) {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	if path == "-" {
		return standardInput, nil
	}
	return path, nil
}

// untilDone abandons work that cannot be cancelled, such as reading a pipe, when ctx ends.
func untilDone(ctx context.Context, work func() error) error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return errors.New("interrupted")
	}
}
