package agents

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/sources"
)

// fakeSources gives each pod the volumes that were set for the first word of its name.
type fakeSources struct {
	volumes             sync.Map
	pod                 atomic.Pointer[channel.Pod]
	secret              atomic.Pointer[string]
	secretReads         atomic.Int32
	renewals            atomic.Int32
	renewedWithServices atomic.Bool
}

// unreadable is the container whose objects the API server never gives.
const unreadable = "side"

func (f *fakeSources) Renewal(_ context.Context, _ *intent.Link, container string, withServices bool) (channel.Renewal, *task.Problem) {
	f.renewedWithServices.Store(withServices)
	if f.renewals.Add(1); container == unreadable {
		return channel.Renewal{}, &task.Problem{Message: "no answer from the API server"}
	}
	return channel.Renewal{Container: channel.Container{Name: container, Env: map[string]string{"KEY": *f.secret.Load()}}}, nil
}

func (f *fakeSources) set(pods string, volumes ...channel.Volume) { f.volumes.Store(pods, volumes) }

func (f *fakeSources) Pod(_ context.Context, _ *intent.Link, withServices bool) (*channel.Pod, [][]byte, *task.Problem) {
	if pod := f.pod.Load(); pod != nil {
		if pod.Network != nil && !withServices {
			pod = new(*pod)
			pod.Network = new(*pod.Network)
			pod.Network.Cluster = nil
		}
		return pod, pod.Secrets, nil
	}
	return &channel.Pod{}, nil, nil
}

func (f *fakeSources) Volumes(_ context.Context, link *intent.Link) (drafts []sources.Draft, _ *task.Problem) {
	stored, _ := f.volumes.Load(strings.Fields(link.Pod.Name)[0])
	volumes, _ := stored.([]channel.Volume)
	for _, v := range volumes {
		drafts = append(drafts, sources.Draft{Name: v.Name, Size: v.WireSize(), Finish: func(_ context.Context, have string) (*channel.Volume, *task.Problem) {
			if due := sources.TokensDue(have); have == v.Stamp && (due.IsZero() || time.Now().Before(due)) {
				return nil, nil
			}
			v.Digest()
			return &v, nil
		}})
	}
	return drafts, nil
}

func (f *fakeSources) SecretValues(context.Context, *intent.Link) ([][]byte, *task.Problem) {
	f.secretReads.Add(1)
	if secret := f.secret.Load(); secret != nil {
		return [][]byte{[]byte(*secret)}, nil
	}
	return nil, nil
}
