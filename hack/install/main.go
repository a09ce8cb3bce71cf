// Command install gives the Makefile and the tests a tool. It installs the tool into the
// user's cache folder if need be, and prints its paths, one a line. Run it from the repository's root.
package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

func main() {
	recipe, known := recipes[strings.Join(os.Args[1:], " ")]
	if !known {
		fmt.Fprintln(os.Stderr, "usage: install", strings.Join(slices.Sorted(maps.Keys(recipes)), " | "))
		os.Exit(1)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	paths, err := recipe(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(strings.Join(paths, "\n"))
}
