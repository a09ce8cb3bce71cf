package main

import (
	"fmt"
	"math"
	"time"
)

const (
	// smallestTaskVCPUs is Fargate's.
	smallestTaskVCPUs = 0.25
	mostSpareVCPUs    = 100_000
)

func checkSpareVCPUs(vCPUs float64) error {
	if math.IsNaN(vCPUs) || vCPUs != 0 && vCPUs < smallestTaskVCPUs || vCPUs > mostSpareVCPUs {
		return fmt.Errorf("--max-spare-vcpus is %v: give 0 for no spares, or %v to %d", vCPUs, smallestTaskVCPUs, mostSpareVCPUs)
	}
	return nil
}

func (o *options) checkSpares() error {
	switch {
	case o.node.MaxSpareVCPUs > 0 && o.node.LauncherImage == "":
		return fmt.Errorf("--max-spare-vcpus is %v, but only a pod with the launcher can use a spare: set --launcher-image too", o.node.MaxSpareVCPUs)
	case o.node.SpareMaxAge < time.Second || o.node.SpareMaxAge > 24*time.Hour:
		return fmt.Errorf("--spare-max-age is %s: give 1s to 24h", o.node.SpareMaxAge)
	}
	return checkSpareVCPUs(o.node.MaxSpareVCPUs)
}
