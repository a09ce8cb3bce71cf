//go:build compat

package e2e

import "testing"

func TestAReleasedLauncherIsNeverUsedAsASpare(t *testing.T) {
	withEachRelease(t, func(e *env, released, _ build) {
		e.startNode("--launcher-image="+released.launcherImage, "--max-spare-vcpus=1")
		e.apply(podWithSpares("first", "1", sparesImage, "FOREVER"))
		e.waitEventSaying(e.waitPod("first", ready), "NoSpares", "--launcher-image")
		e.eventually("a spare", func() bool { return len(e.spareTasks()) > 0 })
		expect(e.t, "how the spare stopped", e.waitTaskByARN(e.spareTasks()[0].ARN, "STOPPED").StopCode, "EssentialContainerExited")
		e.apply(podWithSpares("second", "1", sparesImage, "FOREVER"))
		e.task(e.waitPod("second", ready))
	})
}
