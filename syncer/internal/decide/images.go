package decide

import (
	"cmp"
	"hash/fnv"
	"strconv"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// freshRead is the greatest age of a read of ECS that still shows that a run-once pod has not started.
const freshRead = 5 * time.Second

// editSettles is how long a running task outlasts a change of image. Edits in quick succession
// then cost one new task, and whoever made them can still read the pod as Ready, as on a kubelet.
const editSettles = 3 * time.Second

// applyImageChange stops a task whose pod now names other images, if the pod may start again.
func applyImageChange(in Input, t *followedTask, cs containers) Effects {
	images, initImages := imageDigests(in.model(), nil)
	switch runsOnce := in.model().RunsOnce(); {
	case images == in.State.Images && (initImages == in.State.InitImages || initialized(t, cs)):
		return Effects{}
	case runsOnce && t.Wrapped() && !t.held && t.report.Agent == nil && t.report.Problem.Reason == "":
		// The agent will say what has started, and whether it can stop one container.
		return Effects{}
	case runsOnce && cs.any(container.hasRun):
		return imageChangeNotices(in, t, cs)
	case runsOnce && !t.held && in.Now.Sub(t.ReadAt) > freshRead:
		// The pod may have started, with the event still on its way.
		return Effects{Read: ReadOwnTasks}
	case cs.any(container.running) && in.Now.Before(in.ImageEditedAt.Add(editSettles)):
		return Effects{Wake: in.ImageEditedAt.Add(editSettles)}
	}
	return stopTask(t, cs, StopImageChanged)
}

// initialized reports whether a task is past its init containers, or may be. ECS calls a wrapped one started once its shims run.
func initialized(t *followedTask, cs containers) bool {
	appStarted := cs.any(func(c container) bool { return c.role == podmodel.App && c.inTask(t.Task) })
	if t.Wrapped() && (appStarted || t.held || t.report.Agent != nil) {
		return appStarted
	}
	return !t.StartedAt.IsZero()
}

func imageChanged(t *followedTask, c container) bool {
	return cmp.Or(t.seen(c).Image, c.specImage) != c.specImage
}

// stopsForImage reports whether the launcher is to stop a container whose image was changed. It runs once, so it ends there.
func stopsForImage(in Input, t *followedTask, c container) bool {
	if c.role != podmodel.App || c.restart.OnFailure || t.held || !t.launcherHas(channel.RevisionInPlace) || !imageChanged(t, c) {
		return false
	}
	images, _ := imageDigests(in.model(), nil)
	return images != in.State.Images
}

// imageChangeNotices says what becomes of new images in a pod that gets no other task.
func imageChangeNotices(in Input, t *followedTask, cs containers) (fx Effects) {
	for _, c := range cs {
		switch stops := stopsForImage(in, t, c); {
		case stops && !c.done():
			fx = merge(fx, notice(c.about(normal("Killing", "Stopping container "+c.Name+" because its image was changed. It will not be started again."))))
		case !stops && imageChanged(t, c):
			return merge(fx, notice(Warning("ImageUpdateIgnored",
				"A container's image was changed, but with restartPolicy Never a pod that has started is not started again. Create a new pod.")))
		}
	}
	return fx
}

// imageDigests sums the image names of the long-running and of the init containers:
// as a task has them, if one is given, else as the pod asks.
func imageDigests(model *podmodel.Model, t *task.Snapshot) (images, initImages string) {
	long, init := fnv.New64a(), fnv.New64a()
	for _, c := range model.Containers {
		image, sum := c.Image, long
		if t != nil && t.Container(c.Name) != nil {
			image = cmp.Or(t.Container(c.Name).Image, image)
		}
		if c.Role == podmodel.Init {
			sum = init
		}
		_, _ = sum.Write([]byte(image + " "))
	}
	if initializes(model) {
		initImages = strconv.FormatUint(init.Sum64(), 36)
	}
	return strconv.FormatUint(long.Sum64(), 36), initImages
}
