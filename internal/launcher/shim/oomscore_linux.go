package shim

import (
	"io"
	"os"
)

// oomScore is the shim's oom_score_adj, which the processes that it starts inherit.
type oomScore struct {
	file *os.File
	own  []byte
}

// openOOMScore must come before the shim changes its user, who may not open the file.
// If the file cannot be had, the score is left alone.
func openOOMScore() oomScore {
	file, _ := os.OpenFile("/proc/self/oom_score_adj", os.O_RDWR, 0)
	own, _ := io.ReadAll(file)
	return oomScore{file, own}
}

// highestDuring gives the processes that start makes the highest score, so that the kernel takes them before the launcher.
func (o oomScore) highestDuring(start func()) {
	_, _ = o.file.WriteAt([]byte("1000"), 0)
	start()
	_, _ = o.file.WriteAt(o.own, 0)
}
