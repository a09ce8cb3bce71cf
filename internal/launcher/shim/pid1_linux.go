package shim

import (
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Programs take PID 1 for one of their own: they log through /proc/1/fd/1, and recover their variables from
// /proc/1/environ. Where the kernel refuses what that needs, the container runs without it.

// memoryMap is the kernel's struct prctl_mm_map.
type memoryMap struct {
	startCode, endCode, startData, endData, startBrk, brk, startStack uint64
	argStart, argEnd, envStart, envEnd, auxv                          uint64
	auxvSize, exeFD                                                   uint32
}

// shownEnviron is the memory behind /proc/1/environ, once that has been replaced.
var shownEnviron []byte

// standInForProgram opens /proc/1 to the container's user, and shows the program's environment there.
// In a task that shares its processes, the shim is not PID 1, and stays closed to the other containers.
func standInForProgram(env []string) {
	if os.Getpid() != 1 {
		return
	}
	showEnviron(env)
	// The kernel gave /proc/1 to root when the shim changed its user.
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0)
}

// showEnviron uses the one form of PR_SET_MM that needs no capability, which must restate the whole map.
func showEnviron(env []string) {
	field := readStat(os.Getpid()).number
	text := strings.Join(env, "\x00") + "\x00"
	// The kernel keeps the address, so the memory is not Go's.
	environ, err := unix.Mmap(-1, 0, len(text), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return
	}
	copy(environ, text)
	start := uint64(uintptr(unsafe.Pointer(&environ[0])))
	brk, _, _ := unix.Syscall(unix.SYS_BRK, 0, 0, 0)
	const keepExe = ^uint32(0)
	m := memoryMap{
		startCode: field(26), endCode: field(27), startStack: field(28), startData: field(45), endData: field(46),
		startBrk: field(47), brk: uint64(brk), argStart: field(48), argEnd: field(49),
		envStart: start, envEnd: start + uint64(len(environ)), exeFD: keepExe,
	}
	unused := environ
	if _, _, errno := unix.Syscall6(unix.SYS_PRCTL, unix.PR_SET_MM, unix.PR_SET_MM_MAP, uintptr(unsafe.Pointer(&m)), unsafe.Sizeof(m), 0, 0); errno == 0 {
		unused, shownEnviron = shownEnviron, environ
	}
	if unused != nil {
		_ = unix.Munmap(unused)
	}
}
