package shim

import (
	"bytes"
	"os"
	"strconv"
	"strings"
)

// procStat is the fields of a /proc/PID/stat that follow the name. It is empty for a process that has gone.
type procStat []string

// The numbers of fields, as in proc_pid_stat(5).
const (
	statState   = 3
	statParent  = 4
	statGroup   = 5
	statSession = 6
)

// readProc returns nothing if the file cannot be read.
func readProc(pid int, name string) []byte {
	data, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + name)
	return data
}

func readStat(pid int) procStat {
	data := readProc(pid, "stat")
	// The name, which is in brackets, may hold anything.
	return strings.Fields(string(data[bytes.LastIndexByte(data, ')')+1:]))
}

// number returns 0 for a field that is missing.
func (s procStat) number(field int) (value uint64) {
	if i := field - statState; i < len(s) {
		value, _ = strconv.ParseUint(s[i], 10, 64)
	}
	return value
}

// processesWith returns, by PID, the processes that have this value in a field.
func processesWith(field, value int) map[int]procStat {
	found := map[int]procStat{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if stat := readStat(pid); stat.number(field) == uint64(value) {
				found[pid] = stat
			}
		}
	}
	return found
}
