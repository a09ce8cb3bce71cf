package infra

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// unusedID is well formed, and names no task.
const unusedID = "00000000000000000000000000000000"

// taskName matches an ID, alone or in an ARN. Old ARNs lack the cluster, and old IDs have dashes.
var taskName = regexp.MustCompile(`^(?:(arn:[a-z-]{1,32}:ecs:[a-z0-9-]{1,32}:\d{12}:)task/(?:([\w-]{1,255})/)?)?` +
	`(?:[0-9a-f]{32}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})$`)

// Describe reads at most 100 tasks. Missing names those that ECS does not know,
// which for a task just launched proves nothing, and those that cannot be this cluster's.
func (e *ECS) Describe(ctx context.Context, arns []string) (found []task.Snapshot, missing []string, err error) {
	if len(arns) > pageSize {
		return nil, nil, fmt.Errorf("describe tasks: %d asked for, and ECS allows %d", len(arns), pageSize)
	}
	possible := possibleTasks(arns, *e.identity.Load())
	var answer description
	if err = e.describe(ctx, possible, &answer); mayRefuseAName(err) {
		err = e.describeByForm(ctx, possible, &answer, err)
	}
	if err != nil {
		return nil, nil, err
	}
	for _, name := range arns {
		if !slices.Contains(answer.leftOut, name) && !slices.ContainsFunc(answer.found, func(s task.Snapshot) bool { return isNameOf(name, s.ARN) }) {
			missing = append(missing, name)
		}
	}
	return answer.found, missing, nil
}

// description gathers ECS's replies.
type description struct {
	found []task.Snapshot
	// leftOut names the tasks of which a reply said nothing, which is no proof that they are gone.
	leftOut []string
}

func (e *ECS) describe(ctx context.Context, names []string, into *description) error {
	if len(names) == 0 {
		return nil
	}
	out, err := paced(ctx, e.taskReads, e.client.DescribeTasks, &ecs.DescribeTasksInput{Cluster: &e.cluster, Tasks: names})
	if err != nil {
		return failed("describe tasks", err)
	}
	answered := map[string]bool{}
	for _, failure := range out.Failures {
		if !isMissing(failure) {
			return fmt.Errorf("describe task %s: %s", aws.ToString(failure.Arn), failureWords(failure))
		}
		answered[task.ID(aws.ToString(failure.Arn))] = true
	}
	for i := range out.Tasks {
		into.found = append(into.found, SnapshotOf(&out.Tasks[i]))
		answered[task.ID(aws.ToString(out.Tasks[i].TaskArn))] = true
	}
	for _, name := range names {
		if !answered[task.ID(name)] {
			into.leftOut = append(into.leftOut, name)
		}
	}
	return nil
}

// mayRefuseAName reports whether a single name may have caused the error. ECS refuses a whole call
// if one name is malformed, and IAM does if one is outside the role's resources.
func mayRefuseAName(err error) bool {
	return err != nil && (classify(err) == classDenied || classify(err) == classInvalid && has[*types.InvalidParameterException](err))
}

// describeByForm makes one call for each form of name, such as a bare ID or an old ARN. ECS and IAM treat
// all names of one form alike, and a cluster has six forms, so the cost does not grow with the number of bad names.
// The form that ECS itself gives out goes first. If that is refused too, the names are not the cause.
func (e *ECS) describeByForm(ctx context.Context, names []string, into *description, refusal error) error {
	cluster := *e.identity.Load()
	if !strings.HasPrefix(cluster, "arn:") {
		var err error
		if cluster, err = e.Check(ctx); err != nil {
			return refusal
		}
	}
	byForm := map[string][]string{}
	for _, name := range possibleTasks(names, cluster) {
		byForm[formOf(name)] = append(byForm[formOf(name)], name)
	}
	unused := strings.Replace(cluster, ":cluster/", ":task/", 1) + "/" + unusedID
	usual := byForm[formOf(unused)]
	delete(byForm, formOf(unused))
	if len(usual) == 0 {
		usual = []string{unused}
	}
	if err := e.describe(ctx, usual, into); err != nil {
		return err
	}
	for _, form := range slices.Sorted(maps.Keys(byForm)) {
		if err := e.describe(ctx, byForm[form], into); err != nil && !mayRefuseAName(err) {
			return err
		}
	}
	return nil
}

// formOf is a name with its ID replaced by the ID's length.
func formOf(name string) string {
	id := task.ID(name)
	return fmt.Sprint(strings.TrimSuffix(name, id), len(id))
}

// possibleTasks returns the names that a task of the cluster could have. The cluster's ARN, unlike its
// name, also rules out other Regions and accounts.
func possibleTasks(names []string, cluster string) []string {
	account, _, isARN := strings.Cut(cluster, "cluster/")
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		parts := taskName.FindStringSubmatch(name)
		return parts == nil || isARN && parts[1] != "" && parts[1] != account || parts[2] != "" && parts[2] != task.ID(cluster)
	})
}

// isNameOf reports whether name is a task's ARN, in either format, or its ID.
func isNameOf(name, arn string) bool {
	id := task.ID(arn)
	if name == arn || task.ID(name) != id {
		return name == arn
	}
	asked, actual := taskName.FindStringSubmatch(name), taskName.FindStringSubmatch(arn)
	return name == id || asked != nil && actual != nil && asked[1] == actual[1] && (asked[2] == "" || actual[2] == "")
}
