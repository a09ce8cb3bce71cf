package main

import (
	"net"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// exitRate is in exits a second. Each sets off the end of real processes, on the cores that are being timed.
const exitRate = 10

// call returns a connection that a job's program has answered. Closing it ends the program.
func (r *rig) call(job *corev1.Pod) (conn net.Conn) {
	r.await("a program to listen", func() bool {
		var err error
		conn, err = net.DialTimeout("tcp", net.JoinHostPort(r.watcher.sight(job).address, "8080"), time.Second)
		return err == nil
	})
	must(conn.SetDeadline(time.Now().Add(patience)))
	echo := []byte{0}
	_, err := conn.Write(echo)
	must(err)
	_, err = conn.Read(echo)
	must(err)
	return conn
}

// exits times jobs from just before their programs end until the watcher sees them succeed.
func (r *rig) exits(jobs []*corev1.Pod) {
	r.awaitReady(jobs)
	floor := r.newFloor(jobs[0])
	defer floor.close()
	r.awaitSteady(r.storedEvents)
	shares := slices.Collect(slices.Chunk(jobs, len(jobs) / *runs))
	f := medianOfRuns(func(run int) figures {
		jobs := shares[run]
		calls, endedAt := make([]net.Conn, len(jobs)), make([]time.Time, len(jobs))
		for i, job := range jobs {
			calls[i] = r.call(job)
		}
		r.profileCPU("exit", time.Duration(len(jobs))*time.Second/exitRate)
		bare := floor.during(exitRate, func() {
			for i, call := range calls {
				r.sleep(randomGap(exitRate))
				endedAt[i] = time.Now()
				must(call.Close())
			}
			r.awaitSuccess(jobs)
		})
		var lag sample
		for i, job := range jobs {
			lag = append(lag, r.watcher.sight(job).succeededAt.Sub(endedAt[i]))
		}
		return lag.against(bare)
	})
	report("exit to final phase", "%s %s", f.comparison(), target("p50 2 times", f["ratio p50"] <= 2))
}
