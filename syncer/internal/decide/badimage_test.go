package decide_test

import (
	"testing"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func TestABadImageShowsOnItsContainerBehindInitContainers(t *testing.T) {
	pullFails := func(words string) change { return stopping("TaskFailedToStart", "CannotPullContainerError: "+words) }
	image := func(name, image string) change { return func(w *world) { w.spec(name).Image = image } }
	const (
		onlyInit = "Pending/ErrImagePull; init ErrImagePull; a PodInitializing; b PodInitializing"
		alsoB    = "Pending/ErrImagePull; init ErrImagePull; a PodInitializing; b ErrImagePull"
	)
	pull := func(name string, spec change, words, want string) story {
		return story{name, never, "init a b", []step{{0, on(spec), ""}, {10, on(appears, pullFails(words)), want}}}
	}
	tell(t, []story{
		{"through the back-off", never, "init a b", []step{
			{0, nil, ""},
			{10, on(appears, pullFails("failed to resolve ref b:1: not found"), stopped), alsoB},
			{13, nil, "Pending/ImagePullBackOff; init ImagePullBackOff; a PodInitializing; b ImagePullBackOff"},
		}},
		pull("completed by ECS", image("b", "redis"), `failed to resolve ref "docker.io/library/redis:latest": denied`, alsoB),
		pull("part of another's name", image("a", "b"), "failed to resolve ref docker.io/library/b:1: not found", alsoB),
		pull("the init container's too", image("init", "b:1"), "failed to resolve ref b:1: not found", onlyInit),
		pull("not named", image("b", "b:1"), "context deadline exceeded", onlyInit),
		{"an invalid name", never, "init a b", []step{{0, on(image("b", "no name"), func(w *world) {
			w.Verdict.Problem = &task.Problem{Reason: task.ReasonInvalidImageName, Message: `couldn't parse image name "no name"`}
		}), "Pending/InvalidImageName; init InvalidImageName; a PodInitializing; b InvalidImageName"}}},
	})
}
