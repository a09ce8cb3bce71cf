package infra

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

const (
	accountPrefix = "arn:aws:ecs:" + localaws.Region + ":" + localaws.Account + ":"
	someID        = "0123456789abcdef0123456789abcdef"
)

func cloudWithATask(t *testing.T) (cloud *localaws.Cloud, client *ECS, arn string) {
	cloud, err := localaws.Start(localaws.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(cloud.Close)
	client = NewECS(cloud.SDKConfig(), localaws.Cluster)
	definition, err := client.RegisterDefinition(t.Context(), &ecs.RegisterTaskDefinitionInput{
		Family: aws.String("web"), Cpu: aws.String("256"), Memory: aws.String("512"), NetworkMode: types.NetworkModeAwsvpc,
		RequiresCompatibilities: []types.Compatibility{types.CompatibilityFargate},
		ContainerDefinitions:    []types.ContainerDefinition{{Name: aws.String("web"), Image: aws.String("nginx")}},
	})
	if err != nil {
		t.Fatal(err)
	}
	launch := client.Run(t.Context(), &ecs.RunTaskInput{
		TaskDefinition: &definition, LaunchType: types.LaunchTypeFargate,
		NetworkConfiguration: &types.NetworkConfiguration{AwsvpcConfiguration: &types.AwsVpcConfiguration{Subnets: cloud.Subnets()}},
	})
	if launch.ARN == "" {
		t.Fatal(launch.Problem)
	}
	return cloud, client, launch.ARN
}

func wantOnly(t *testing.T, client *ECS, arn string, others ...string) {
	t.Helper()
	found, missing, err := client.Describe(t.Context(), append([]string{arn}, others...))
	if err != nil || len(found) != 1 || found[0].ARN != arn || !slices.Equal(missing, others) {
		t.Errorf("beside %.200q: %d found, %d missing, error %v", others[0], len(found), len(missing), err)
	}
}

func TestAnImpossibleNameIsMissingAndNeverSent(t *testing.T) {
	cloud, client, arn := cloudWithATask(t)
	if _, err := client.Check(t.Context()); err != nil {
		t.Fatal(err)
	}
	names := []string{
		"", "x", "arn:", arn + "0", arn + "\n", " " + arn, arn + "/" + someID, strings.ToUpper(arn), strings.Repeat("a", 16<<10),
		accountPrefix + "task/sandbox/" + strings.Repeat("z", 32), accountPrefix + "service/sandbox/" + someID,
		strings.Replace(arn, "/sandbox/", "/other/", 1), strings.Replace(arn, localaws.Region, "eu-west-1", 1),
		strings.Replace(arn, localaws.Account, "444455556666", 1), strings.Replace(arn, "arn:aws:", "arn:aws-cn:", 1),
	}
	for _, name := range names {
		wantOnly(t, client, arn, name)
	}
	if _, missing, err := client.Describe(t.Context(), names); err != nil || !slices.Equal(missing, names) {
		t.Errorf("with no task: %d missing, error %v", len(missing), err)
	}
	if calls := cloud.Calls("DescribeTasks"); calls != len(names) {
		t.Errorf("%d calls for %d batches", calls, len(names))
	}
}

func TestRefusedNamesCostAFewCallsHoweverManyTheyAre(t *testing.T) {
	cloud, client, arn := cloudWithATask(t)
	// A role's resource may have the cluster's name in it, which an old ARN lacks.
	cloud.FailCalls(localaws.CallFault{Target: "DescribeTasks", Failure: localaws.AccessDenied, Match: func(r localaws.Request) bool {
		return strings.Contains(r.Body, ":task/0")
	}})
	var old, foreign []string
	for i := range 49 {
		old = append(old, fmt.Sprintf("%stask/%032x", accountPrefix, i))
		foreign = append(foreign, fmt.Sprintf("arn:aws:ecs:us-east-1:%012d:task/sandbox/%s", i, someID))
	}
	// The client has yet to learn its own account.
	wantOnly(t, client, arn, slices.Concat(foreign, old)...)
	if calls := cloud.Calls("DescribeTasks"); calls != 3 {
		t.Errorf("%d calls, want 3", calls)
	}
	if _, missing, err := client.Describe(t.Context(), old); err != nil || !slices.Equal(missing, old) {
		t.Errorf("with no task: %d missing, error %v", len(missing), err)
	}
}

func TestARefusalOfEveryCallMakesNothingMissing(t *testing.T) {
	const cluster = accountPrefix + "cluster/pods"
	for code, answer := range map[string]http.HandlerFunc{
		"AccessDenied":     refuse(400, "AccessDeniedException", "no"),
		"InvalidParameter": refuse(400, "InvalidParameterException", "no"),
	} {
		serveScript(t, answer)
		cfg, _ := loadAWS(t)
		for _, client := range []*ECS{NewECS(cfg, "pods"), NewECS(cfg, cluster)} {
			for _, name := range []string{accountPrefix + "task/pods/" + someID, accountPrefix + "task/" + someID, someID} {
				_, missing, err := client.Describe(t.Context(), []string{name})
				if wantOneLine(t, err, code); missing != nil {
					t.Errorf("%s: %s is missing", code, name)
				}
			}
		}
	}
}

func TestATaskIsFoundByItsID(t *testing.T) {
	_, client, arn := cloudWithATask(t)
	if found, missing, err := client.Describe(t.Context(), []string{arn[len(arn)-32:]}); len(found) != 1 || missing != nil || err != nil {
		t.Errorf("Describe = %v, %v, %v", found, missing, err)
	}
}

func TestATaskThatTheReplyLeavesOutIsNotMissing(t *testing.T) {
	client, _ := scriptedECS(t, reply(200, `{}`))
	if found, missing, err := client.Describe(t.Context(), []string{someID}); found != nil || missing != nil || err != nil {
		t.Errorf("Describe = %v, %v, %v", found, missing, err)
	}
}
