package containers

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/network"
)

type object = map[string]any

// served holds every task's containers by id.
var served sync.Map

// serveMetadata starts the task metadata endpoint, version 4, for the life of the program.
var serveMetadata = sync.OnceValue(func() error {
	listener, err := net.Listen("tcp", network.MetadataIP+":80")
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	for path, view := range map[string]func(*container) object{
		"":            func(c *container) object { return c.host.describe(c.definition) },
		"/task":       func(c *container) object { return c.host.describeTask() },
		"/stats":      (*container).stats,
		"/task/stats": func(c *container) object { return c.host.stats() },
	} {
		mux.HandleFunc("GET /v4/{id}"+path, func(w http.ResponseWriter, r *http.Request) {
			value, _ := served.Load(r.PathValue("id"))
			c, found := value.(*container)
			if from, _, _ := net.SplitHostPort(r.RemoteAddr); !found || from != c.host.Address() {
				http.NotFound(w, r)
				return
			}
			c.host.mu.Lock()
			body := view(c)
			c.host.mu.Unlock()
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(body)
		})
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute, IdleTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	return nil
})

func (h *host) pending() bool {
	return len(h.containers) < len(h.spec.Definition.Input.ContainerDefinitions)
}

func (h *host) describeTask() object {
	var all []object
	for _, definition := range h.spec.Definition.Input.ContainerDefinitions {
		all = append(all, h.describe(definition))
	}
	known := "RUNNING"
	if h.pending() {
		known = "PENDING"
	}
	desired := "RUNNING"
	if h.stopping.Load() {
		desired = "STOPPED"
	}
	return object{
		"Cluster": localaws.ClusterARN, "TaskARN": h.spec.ARN, "LaunchType": "FARGATE",
		"Family": h.spec.Definition.Family, "Revision": strconv.Itoa(h.spec.Definition.Revision),
		"DesiredStatus": desired, "KnownStatus": known, "Containers": all,
		"Limits": object{"CPU": float64(h.spec.CPUUnits) / 1024, "Memory": h.spec.MemoryMiB},
	}
}

func (h *host) describe(d types.ContainerDefinition) object {
	view := object{
		"DockerId": h.containerID(*d.Name), "Name": d.Name, "DockerName": d.Name, "Image": d.Image, "Type": "NORMAL",
		"DesiredStatus": "RUNNING", "KnownStatus": "PULLED",
		"Labels": object{
			"com.amazonaws.ecs.cluster": localaws.ClusterARN, "com.amazonaws.ecs.container-name": d.Name, "com.amazonaws.ecs.task-arn": h.spec.ARN,
		},
		"Limits": object{"CPU": d.Cpu, "Memory": aws.ToInt32(d.Memory)},
		"Networks": []object{{
			"NetworkMode": "awsvpc", "AttachmentIndex": 0, "IPv4Addresses": []string{h.Address()}, "MACAddress": h.network.MAC.String(),
			"IPv4SubnetCIDRBlock": network.Subnet, "SubnetGatewayIpv4Address": network.Gateway + "/16", "PrivateDNSName": h.hostname(),
		}},
	}
	if image := h.pulled[*d.Name]; image != nil {
		view["ImageID"] = image.Digest
	}
	hidesRunning := h.spec.Readings.PendingHidesRunning && h.pending()
	if c := h.containers[*d.Name]; c != nil && (!hidesRunning || c.exited.Load()) {
		view["KnownStatus"], view["CreatedAt"], view["StartedAt"] = "RUNNING", c.startedAt.UTC(), c.startedAt.UTC()
		if c.exited.Load() {
			view["KnownStatus"], view["ExitCode"] = "STOPPED", c.exitCode.Load()
		}
	}
	return view
}

func (h *host) stats() object {
	all := object{}
	for name, c := range h.containers {
		all[h.containerID(name)] = c.stats()
	}
	return all
}

// stats has Docker's shape. A stopped container's are empty.
func (c *container) stats() object {
	if c.exited.Load() {
		return object{}
	}
	c.meter.Lock()
	defer c.meter.Unlock()
	before, now := c.meter.last, c.sample()
	// The time of a process that nobody in the container reaped is lost, and a counter must not fall.
	now.user, now.system = max(now.user, before.user), max(now.system, before.system)
	// /proc counts whole ticks, but a cgroup that has run is never at zero.
	now.system = max(now.system, time.Microsecond)
	memory := now.anonymous + now.files
	c.meter.last, c.meter.peak = now, max(c.meter.peak, memory)
	return object{
		"id": c.host.containerID(*c.definition.Name), "name": c.definition.Name,
		"read": now.at.UTC(), "preread": before.at.UTC(), "cpu_stats": cpuStats(now), "precpu_stats": cpuStats(before),
		"pids_stats": object{"current": now.processes}, "networks": object{network.Interface: c.traffic()},
		"memory_stats": object{
			"usage": memory, "max_usage": c.meter.peak, "limit": c.memoryLimit(),
			"stats": object{"rss": now.anonymous, "total_rss": now.anonymous, "cache": now.files, "total_cache": now.files, "inactive_file": 0, "total_inactive_file": 0},
		},
	}
}

var epoch = time.Now()

func cpuStats(u usage) object {
	return object{
		"cpu_usage":        object{"total_usage": u.user + u.system, "usage_in_usermode": u.user, "usage_in_kernelmode": u.system},
		"system_cpu_usage": max(u.at.Sub(epoch), 0) * time.Duration(runtime.NumCPU()), "online_cpus": runtime.NumCPU(),
	}
}

func (c *container) traffic() object {
	_, counters, _ := strings.Cut(readText(fmt.Sprintf("/proc/%d/net/dev", c.cmd.Process.Pid)), network.Interface+":")
	view := object{}
	if n := numbers(counters); len(n) >= 12 {
		for i, name := range []string{"bytes", "packets", "errors", "dropped"} {
			view["rx_"+name], view["tx_"+name] = n[i], n[8+i]
		}
	}
	return view
}
