package launch

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/fargate-kubelet/fargate-kubelet/node/internal/retention"
)

// usage forwards the old spelling of definitions.release.
type usage struct{ *retention.Tracker }

func (u usage) release(uid types.UID) { u.Release(uid) }
