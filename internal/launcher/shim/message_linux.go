package shim

import (
	"cmp"
	"io"
	"os"
	"syscall"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

func clearMessage(root local.Root, c *channel.Container) {
	if c.MessagePath != "" {
		_ = os.Truncate(root.Path(c.MessagePath), 0)
	}
}

func terminationMessage(root local.Root, c *channel.Container, code int32, logTail string) string {
	var message string
	if c.MessagePath != "" {
		message = readEnd(root.Path(c.MessagePath), channel.MaxTerminationMessage)
	}
	if message == "" && code != 0 {
		message = logTail
	}
	return channel.Clip(message, cmp.Or(max(c.MessageLimit, 0), channel.MaxTerminationMessage))
}

// readEnd returns the end of a regular file. A pipe in its place cannot hold it up.
func readEnd(path string, limit int64) string {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return ""
	}
	data, _ := io.ReadAll(io.NewSectionReader(file, max(0, info.Size()-limit), limit))
	return string(data)
}
