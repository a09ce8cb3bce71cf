package containers

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// tick is the unit of CPU time in /proc.
const tick = 10 * time.Millisecond

// usage is a sample of a container's processes. Memory is in bytes.
type usage struct {
	at               time.Time
	user, system     time.Duration
	anonymous, files int64
	processes        int
}

// meter keeps the last sample served, for the next to be compared with.
type meter struct {
	sync.Mutex
	last usage
	peak int64
}

// processesIn lists the container's folders in a mount of /proc.
func (c *container) processesIn(proc string) (dirs []string) {
	all, _ := os.ReadDir(proc)
	for _, entry := range all {
		if _, isProcess := number(entry.Name()); !isProcess {
			continue
		}
		dir := filepath.Join(proc, entry.Name())
		if mounts, _ := os.Readlink(dir + "/ns/mnt"); mounts == c.report.Mounts {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func (c *container) ownProc() string { return fmt.Sprintf("/proc/%d/root/proc", c.cmd.Process.Pid) }

func (c *container) sample() usage {
	u := usage{at: time.Now()}
	for _, dir := range c.processesIn(c.ownProc()) {
		// The name, in brackets, may hold anything. Times are a process's own, then its reaped children's.
		stat := readText(dir + "/stat")
		times := numbers(stat[strings.LastIndexByte(stat, ')')+1:])
		if len(times) < 15 {
			continue
		}
		u.processes++
		u.user += time.Duration(times[11]+times[13]) * tick
		u.system += time.Duration(times[12]+times[14]) * tick
		anonymous, files := residentBytes(dir)
		u.anonymous += anonymous
		u.files += files
	}
	return u
}

// residentBytes is zero for a process that has ended.
func residentBytes(procDir string) (anonymous, files int64) {
	pages, size := numbers(readText(procDir+"/statm")), int64(os.Getpagesize())
	if len(pages) < 3 {
		return 0, 0
	}
	return (pages[1] - pages[2]) * size, pages[2] * size
}

func readText(path string) string {
	text, _ := os.ReadFile(path)
	return string(text)
}

// numbers has a zero for each field that is not one.
func numbers(text string) (all []int64) {
	for field := range strings.FieldsSeq(text) {
		n, _ := strconv.ParseInt(field, 10, 64)
		all = append(all, n)
	}
	return all
}

// memoryLimit is the container's own limit in bytes, or else the task's.
func (c *container) memoryLimit() int64 {
	if own := aws.ToInt32(c.definition.Memory); own > 0 {
		return int64(own) << 20
	}
	return int64(c.host.spec.MemoryMiB) << 20
}
