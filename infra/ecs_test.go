package infra

import (
	"context"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/google/go-cmp/cmp"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func TestCheckNamesCauseAndFix(t *testing.T) {
	for name, test := range map[string]struct {
		answer    http.HandlerFunc
		permanent bool
		want      []string
	}{
		"missing": {reply(200, `{"failures":[{"reason":"MISSING"}]}`), true, []string{`"pods" in us-east-1 does not exist`, "--cluster"}},
		"deleted": {reply(200, `{"clusters":[{"status":"INACTIVE"}]}`), true, []string{"has been deleted", "--cluster"}},
		"denied":  {refuse(400, "AccessDeniedException", "no"), true, []string{"allow ecs:DescribeClusters"}},
		"bad key": {refuse(400, "UnrecognizedClientException", "invalid token"), true, []string{"invalid token", "valid AWS credentials"}},
		"outage":  {refuse(503, "ServerException", "down"), false, []string{"down"}},
		"limited": {refuse(400, "ThrottlingException", "Rate exceeded"), false, []string{"Rate exceeded"}},
	} {
		t.Run(name, func(t *testing.T) {
			client, _ := scriptedECS(t, test.answer)
			_, err := client.Check(t.Context())
			wantOneLine(t, err, test.want...)
			if Permanent(err) != test.permanent {
				t.Errorf("Permanent(%v) = %v", err, !test.permanent)
			}
		})
	}
	client, _ := scriptedECS(t, reply(200, `{"clusters":[{"status":"ACTIVE","clusterArn":"arn"}]}`))
	if arn, err := client.Check(t.Context()); arn != "arn" || err != nil {
		t.Errorf("Check = %q, %v", arn, err)
	}
}

func TestListGivesEveryPageOrAnError(t *testing.T) {
	first := reply(200, `{"taskArns":["a","b"],"nextToken":"1"}`)
	client, server := scriptedECS(t, first, reply(200, `{"nextToken":"2"}`), reply(200, `{"taskArns":["b","c"]}`))
	if got, err := client.List(t.Context(), "me", false); err != nil || !slices.Equal(got, []string{"a", "b", "c"}) {
		t.Errorf("List = %v, %v", got, err)
	}
	if _, err := client.List(t.Context(), "", true); err != nil {
		t.Fatal(err)
	}
	want := []map[string]any{
		{"cluster": "pods", "maxResults": 100.0, "startedBy": "me", "nextToken": "2"},
		{"cluster": "pods", "maxResults": 100.0, "desiredStatus": "STOPPED"},
	}
	if diff := cmp.Diff(want, server.seen()[2:]); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	if _, err := client.List(t.Context(), "me", true); err == nil {
		t.Error("startedBy was combined with another filter")
	}

	for name, second := range map[string]http.HandlerFunc{"failed page": refuse(400, "ClientException", "no"), "repeated token": first} {
		client, _ := scriptedECS(t, first, second)
		if got, err := client.List(t.Context(), "", false); got != nil || err == nil {
			t.Errorf("%s: List = %v, %v, want only an error", name, got, err)
		}
	}
}

func TestDescribe(t *testing.T) {
	arns := []string{accountPrefix + "task/pods/" + someID, accountPrefix + "task/pods/" + unusedID}
	client, server := scriptedECS(t,
		reply(200, `{"failures":[{"arn":"`+accountPrefix+"task/"+unusedID+`","reason":"MISSING"}],"tasks":[{
			"taskArn":"`+arns[0]+`","version":4,"lastStatus":"STOPPED","startedAt":1739454830.705,"capacityProviderName":"FARGATE_SPOT",
			"attachments":[
				{"type":"ServiceConnect","details":[{"name":"subnetId","value":"other"}]},
				{"type":"ElasticNetworkInterface","details":[{"name":"subnetId","value":"subnet-1"},{"name":"privateIPv4Address","value":"10.0.0.7"}]}],
			"containers":[{"name":"ran","exitCode":0,"networkInterfaces":[{"ipv6Address":"2001:DB8:0::1"}]},{"name":"never"}]}]}`),
		reply(200, `{"failures":[{"arn":"task/b","reason":"INTERNAL"}]}`))
	found, missing, err := client.Describe(t.Context(), arns)
	if err != nil || !slices.Equal(missing, arns[1:]) {
		t.Fatalf("missing = %v, error = %v", missing, err)
	}
	want := []task.Snapshot{{
		ARN: arns[0], Version: 4, LastStatus: "STOPPED", StartedAt: time.UnixMilli(1739454830705), Spot: true,
		Subnet: "subnet-1", IPv4: "10.0.0.7", IPv6: "2001:db8::1",
		Containers: []task.Container{{Name: "ran", ExitCode: aws.Int32(0)}, {Name: "never"}},
	}}
	if diff := cmp.Diff(want, found); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}

	_, _, err = client.Describe(t.Context(), arns)
	wantOneLine(t, err, "INTERNAL")
	_, _, err = client.Describe(t.Context(), make([]string, 101))
	wantOneLine(t, err, "allows 100")
	if _, _, err := client.Describe(t.Context(), nil); err != nil || len(server.seen()) != 2 {
		t.Errorf("error = %v after %d requests, want none after 2", err, len(server.seen()))
	}
}

func TestStop(t *testing.T) {
	client, _ := scriptedECS(t,
		reply(200, `{"task":{"taskArn":"a","desiredStatus":"STOPPED"}}`),
		refuse(400, "InvalidParameterException", "The referenced task was not found."),
		refuse(400, "ClusterNotFoundException", "Cluster not found."))
	if got, err := client.Stop(t.Context(), "a", "deleted"); err != nil || !got.Stopping() {
		t.Errorf("known task: %v, %v", got, err)
	}
	if got, err := client.Stop(t.Context(), "a", "deleted"); err != nil || got != nil {
		t.Errorf("unknown task: %v, %v", got, err)
	}
	_, err := client.Stop(t.Context(), "a", "deleted")
	wantOneLine(t, err, "Cluster not found")
}

func TestDefinitions(t *testing.T) {
	active := reply(200, `{"taskDefinition":{"taskDefinitionArn":"d:1","status":"ACTIVE"}}`)
	for name, test := range map[string]struct {
		answer http.HandlerFunc
		want   string
		fails  bool
	}{
		"active":   {answer: active, want: "d:1"},
		"inactive": {answer: reply(200, `{"taskDefinition":{"taskDefinitionArn":"d:1","status":"INACTIVE"}}`)},
		"unknown":  {answer: refuse(400, "ClientException", "Unable to describe task definition.")},
		"denied":   {answer: refuse(400, "AccessDeniedException", "Unable to describe task definition."), fails: true},
	} {
		client, _ := scriptedECS(t, test.answer)
		if got, err := client.FindDefinition(t.Context(), "d"); got != test.want || (err != nil) != test.fails {
			t.Errorf("%s: FindDefinition = %q, %v", name, got, err)
		}
	}

	client, _ := scriptedECS(t, refuse(400, "ClientException", "Too many concurrent attempts to create a new revision of the specified family."), active)
	in := &ecs.RegisterTaskDefinitionInput{Family: aws.String("d"), ContainerDefinitions: []types.ContainerDefinition{{}}}
	if _, err := client.RegisterDefinition(t.Context(), in); Explain(err).Reason != task.ReasonThrottled || Permanent(err) {
		t.Errorf("a race to register gave %+v, want a throttle", Explain(err))
	}
	if got, err := client.RegisterDefinition(t.Context(), in); got != "d:1" || err != nil {
		t.Errorf("RegisterDefinition = %q, %v", got, err)
	}
}

func TestWaitingForTheBucketLeavesTheWholeDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bucket, start := bucketUnder(1, 20), time.Now()
		timeLeft := func(ctx context.Context, _ int, _ ...func(*ecs.Options)) (time.Duration, error) {
			deadline, _ := ctx.Deadline()
			return time.Until(deadline), nil
		}
		for call := 1; call <= 108; call++ {
			if left, err := paced(t.Context(), bucket, timeLeft, 0); left != callTimeout || err != nil {
				t.Fatalf("call %d had %v left, error %v", call, left, err)
			}
		}
		if took := time.Since(start).Round(time.Second); took != 100*time.Second {
			t.Errorf("a burst of 18 and 90 more calls took %v of fake time, want 100s", took)
		}
	})
}
