package containers

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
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
		times, pages := numbers(stat[strings.LastIndexByte(stat, ')')+1:]), numbers(readText(dir+"/statm"))
		if len(times) < 15 || len(pages) < 3 {
			continue
		}
		u.processes++
		u.user += time.Duration(times[11]+times[13]) * tick
		u.system += time.Duration(times[12]+times[14]) * tick
		u.anonymous += (pages[1] - pages[2]) * int64(os.Getpagesize())
		u.files += pages[2] * int64(os.Getpagesize())
	}
	return u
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

// watchMemory stands in for a cgroup where none can be made. It looks again
// before the fastest program could have used what is left.
func (c *container) watchMemory() {
	const bytesPerMillisecond = 4 << 20
	for !c.exited.Load() {
		left := c.memoryLimit() - c.sample().anonymous
		if left < 0 {
			c.oom.Store(true)
			c.Kill()
			return
		}
		time.Sleep(time.Duration(min(max(left/bytesPerMillisecond, 10), 500)) * time.Millisecond)
	}
}

// peakedOverLimit catches a spike that came and went between two samples. The kernel's figure counts
// mapped files and the time before exec, so it is believed only when well above both.
func (c *container) peakedOverLimit() bool {
	const margin = 64 << 20
	peak := int64(c.cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) << 10 //nolint:unconvert // int32 on some platforms
	return peak > c.memoryLimit()+margin && peak > c.report.PeakBytes+margin/8
}
