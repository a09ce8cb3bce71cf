package launch

import (
	"context"
	"sync"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/taskdef"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

// unusedDefinition first waits for the service links, which are part of a definition.
func (f *fixture) unusedDefinition() string {
	f.awaitServiceVariables()
	req := f.request(simpleSpec)
	defer f.runner.Forget(req.Pod.UID)
	return f.launch(req).Definition.ARN
}

func (f *fixture) cleanUp(ctx context.Context, live map[string]bool, complete bool) error {
	return f.runner.definitions.cleanUp(ctx, taskdef.FamilyPrefix(startedBy), 0, func() (map[string]bool, bool) { return live, complete })
}

func cleanUpSpares(f *fixture) {
	arn := f.unusedDefinition()
	f.check(f.cleanUp(f.Context(), nil, false))
	f.check(f.cleanUp(f.Context(), map[string]bool{arn: true}, true))
	prepared := f.request(simpleSpec)
	f.runner.Prepare(f.Context(), prepared)
	f.check(f.cleanUp(f.Context(), nil, true))
	f.wantCalls("DeregisterTaskDefinition", 0)

	f.runner.Forget(prepared.Pod.UID)
	f.check(f.cleanUp(f.Context(), nil, true))
	if got := f.cloud.Definitions()[0].Status; got != "DELETE_IN_PROGRESS" {
		f.Errorf("the unused definition is %s", got)
	}
}

func launchDuringDeregistration(f *fixture) {
	old := f.unusedDefinition()
	f.cloud.Outage("DeregisterTaskDefinition", localaws.Hang)
	ctx, cancel := context.WithCancel(f.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { _ = f.cleanUp(ctx, nil, true) })
	f.eventually("the deregistration hangs", func() bool { return f.cloud.Calls("DeregisterTaskDefinition") > 0 })
	if got := f.launch(f.request(simpleSpec)).Definition.ARN; got == old {
		f.Errorf("launched %s, which is being deregistered", got)
	}
}

func deniedCleanUp(f *fixture) {
	f.unusedDefinition()
	f.cloud.Outage("DeregisterTaskDefinition", localaws.AccessDenied)
	if f.cleanUp(f.Context(), nil, true) == nil {
		f.Error("the denial was not reported")
	}
	f.launch(f.request(simpleSpec))
	f.wantCalls("RegisterTaskDefinition", 1)
}
