//go:build compat

package e2e

import "testing"

func TestAReleasedLauncherIsNeverUsedAsASpare(t *testing.T) {
	withEachRelease(t, func(e *env, released, _ build) {
		e.startNode("--launcher-image="+released.launcherImage, "--max-spare-vcpus=1")
		e.apply(podWithSpares("first", "1", sparesImage, "FOREVER"))
		e.waitEventSaying(e.waitPod("first", ready), "NoSpares", "--launcher-image")
		// That release's shim can miss a signal that comes as it starts, so the task may need 2 minutes to be gone.
		e.eventually("a spare's agent to end its task", func() bool {
			spares := e.spareTasks()
			return len(spares) > 0 && spares[0].StopCode == "EssentialContainerExited"
		})
		e.apply(podWithSpares("second", "1", sparesImage, "FOREVER"))
		e.task(e.waitPod("second", ready))
	})
}
