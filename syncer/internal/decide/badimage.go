package decide

import (
	"slices"
	"strconv"
	"strings"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// withBadImage returns the index of the first waiting container whose image the problem is about, or -1.
// A kubelet would get as far as that container, so controllers such as Tekton's look for the reason there.
// Fargate pulls every image before it starts any, and only the message says which one failed.
func (cs containers) withBadImage(problem task.Problem) int {
	switch problem.Reason {
	case task.ReasonErrImagePull, reasonPullBackOff, task.ReasonInvalidImageName:
		return slices.IndexFunc(cs, func(c container) bool { return c.waiting() && namesImage(problem.Message, c.specImage) })
	}
	return -1
}

// namesImage finds an image in quotes, or as a word that ECS may have completed with Docker's defaults.
func namesImage(message, image string) bool {
	if strings.Contains(message, strconv.Quote(image)) {
		return true
	}
	for word := range strings.FieldsSeq(message) {
		if withoutDefaults(strings.Trim(word, `":`)) == withoutDefaults(image) {
			return true
		}
	}
	return false
}

func withoutDefaults(image string) string {
	return strings.TrimSuffix(strings.TrimPrefix(strings.TrimPrefix(image, "docker.io/"), "library/"), ":latest")
}
