package pod

import (
	"math/rand/v2"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestSizeOf(t *testing.T) {
	for spec, want := range map[string]Size{
		"": {256, 512, 20},
		inContainer("resources: {requests: {cpu: 250m, memory: 512Mi}}"):                 {256, 512, 20},
		inContainer("resources: {requests: {cpu: 251m}}"):                                {512, 1024, 20},
		inContainer("resources: {requests: {cpu: 100m, memory: 3Gi}, limits: {cpu: 1}}"): {1024, 3072, 20},
		inContainer("resources: {limits: {memory: 2049Mi}}"):                             {512, 3072, 20},
		inContainer("resources: {limits: {memory: 31Gi, ephemeral-storage: 30G}}"):       {8192, 32768, 28},
		inContainer("resources: {limits: {cpu: 32, memory: 244Gi}}"):                     {32768, 249856, 20},

		"containers: [{resources: {limits: {cpu: 1}}}, {resources: {requests: {cpu: 1}}}]":                                         {2048, 4096, 20},
		"initContainers: [{resources: {limits: {cpu: 1}}}, {resources: {limits: {cpu: 1}}}]":                                       {1024, 2048, 20},
		"initContainers: [{restartPolicy: Always, resources: {limits: {cpu: 1}}}, {resources: {limits: {cpu: 1}}}]":                {2048, 4096, 20},
		"resources: {limits: {cpu: 1}}, containers: [{resources: {limits: {cpu: 1}}}, {resources: {limits: {cpu: 1}}}]":            {1024, 2048, 20},
		"resources: {requests: {memory: 1Gi}}, overhead: {memory: 1Mi}, volumes: [{name: scratch, emptyDir: {sizeLimit: '50Gi'}}]": {256, 2048, 50},
	} {
		if m := Parse(podOf(t, spec), Options{}).Model; m.TooLarge != nil || m.Size != want {
			t.Errorf("%s: got %+v, %v; want %+v", spec, m.Size, m.TooLarge, want)
		}
	}
}

func TestSizeIsTheCheapestThatFits(t *testing.T) {
	// On Fargate a vCPU costs about as much as 9 GiB.
	price := func(cpu, memory int64) int64 { return cpu*9 + memory }
	random := rand.New(rand.NewPCG(3, 4))
	for range 3000 {
		pod := &corev1.Pod{}
		var milli, bytes int64
		for i := range 1 + random.IntN(4) {
			cpu, memory := random.Int64N(1<<random.IntN(16)), 6*mib+random.Int64N(1<<(20+random.IntN(19)))
			milli, bytes = milli+cpu, bytes+ceilDiv(memory, mib)*mib
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: string(rune('a' + i)), Resources: corev1.ResourceRequirements{
				Limits: corev1.ResourceList{
					corev1.ResourceCPU:    *resource.NewMilliQuantity(cpu, resource.DecimalSI),
					corev1.ResourceMemory: *resource.NewQuantity(memory, resource.BinarySI),
				},
			}})
		}
		var best Size
		for _, tier := range tiers {
			for _, memory := range tier.memoryMiB {
				fits := tier.cpu*1000 >= milli*1024 && memory*mib >= bytes
				if fits && (best.CPU == 0 || price(tier.cpu, memory) < price(best.CPU, best.MemoryMiB)) {
					best = Size{tier.cpu, memory, 20}
				}
			}
		}
		m := Parse(pod, Options{}).Model
		got, err := m.Size, m.TooLarge
		if got != best || (err == nil) != (best.CPU != 0) {
			t.Fatalf("%dm and %d bytes: got %+v, %v; want %+v", milli, bytes, got, err, best)
		}
		if i := slices.IndexFunc(m.Containers, func(c Container) bool { return c.MemoryLimitMiB == 0 }); err == nil && i >= 0 {
			t.Fatalf("%dm and %d bytes: app container %d lost its limit", milli, bytes, i)
		}
	}
}
