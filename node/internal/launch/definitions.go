package launch

import (
	"context"
	"errors"
	"log/slog"

	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/retention"
)

// maxDefinitions bounds the cache. A miss costs one read, not a registration.
const maxDefinitions = 8192

var errAbandoned = errors.New("the pod that was registering the definition gave up")

// definitions maps each family, which names its content, to an active revision.
type definitions struct {
	ecs     *infra.ECS
	log     *slog.Logger
	arns    *lru.Cache
	usage   *retention.Tracker
	flights singleflight.Group
	// wasLive holds the definitions of the tasks that were live at the last pass of the clean-up.
	wasLive map[string]bool
}

func newDefinitions(client *infra.ECS, log *slog.Logger) *definitions {
	return &definitions{ecs: client, log: log, arns: lru.New(maxDefinitions), usage: retention.NewTracker(clock.RealClock{})}
}

// ensure returns the definition's ARN, held for the pod. Pods that ask for one family together
// share one look-up, and another of them takes over if the pod that began it is cancelled.
func (d *definitions) ensure(ctx context.Context, uid types.UID, def *ecs.RegisterTaskDefinitionInput) (string, error) {
	for ctx.Err() == nil {
		flight := d.flights.DoChan(*def.Family, func() (any, error) {
			arn, err := d.findOrRegister(ctx, def)
			if err != nil && ctx.Err() != nil {
				err = errAbandoned
			}
			return arn, err
		})
		select {
		case <-ctx.Done():
		case result := <-flight:
			if result.Err != nil && !errors.Is(result.Err, errAbandoned) {
				return "", result.Err
			}
			if arn, _ := result.Val.(string); result.Err == nil && d.usage.Hold(ctx, uid, arn) {
				return arn, nil
			}
		}
	}
	return "", ctx.Err()
}

func (d *definitions) findOrRegister(ctx context.Context, def *ecs.RegisterTaskDefinitionInput) (string, error) {
	family := *def.Family
	if arn := d.cached(family); arn != "" && !d.usage.IsRetired(arn) {
		return arn, nil
	}
	arn, err := d.ecs.FindDefinition(ctx, family)
	if err != nil {
		return "", err
	}
	if arn == "" || d.usage.IsRetired(arn) {
		if arn, err = d.ecs.RegisterDefinition(ctx, def); err != nil {
			return "", err
		}
		d.log.InfoContext(ctx, "registered a task definition", "definition", arn)
	}
	d.arns.Add(family, arn)
	return arn, nil
}

func (d *definitions) cached(family string) string {
	value, _ := d.arns.Get(family)
	arn, _ := value.(string)
	return arn
}

// drop forgets a revision that ECS refused, unless it has been replaced already.
func (d *definitions) drop(family, arn string) {
	if d.cached(family) == arn {
		d.arns.Remove(family)
	}
}
