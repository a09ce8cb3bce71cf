package events

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

// The events in this file are made up. They have the shapes that ECS has been seen to
// publish, with the fields that the decoder must pass over.

const arnPrefix = "arn:aws:ecs:eu-north-1:111122223333:"

func published(detailType, detail string) string {
	return fmt.Sprintf(`{"version":"0","id":"e-1","detail-type":%q,"source":"aws.ecs","account":"111122223333",
		"time":"2026-03-04T09:00:00Z","region":"eu-north-1","resources":[%q],"detail":{"clusterArn":%q,%s}}`,
		detailType, arnPrefix+"task/pods/1", arnPrefix+"cluster/pods", detail)
}

func attachedAt(status, address string) string {
	return fmt.Sprintf(`{"id":"a-1","type":"eni","status":%q,"details":[{"name":"subnetId","value":"subnet-1"},
		{"name":"networkInterfaceId","value":"eni-1"},{"name":"macAddress","value":"02:00:00:00:00:01"},
		{"name":"privateDnsName","value":"host.internal"},{"name":"privateIPv4Address","value":%q}]}`, status, address)
}

// containersWith gives one container for each list of further fields.
func containersWith(status string, fields ...string) string {
	for i := range fields {
		fields[i] = fmt.Sprintf(`{"containerArn":"%scontainer/%d","name":"c%[2]d","lastStatus":%q,%s}`, arnPrefix, i, status, fields[i])
	}
	return `"containers":[` + strings.Join(fields, ",") + `]`
}

func TestDecodePublishedShapes(t *testing.T) {
	const (
		fargate = `"launchType":"FARGATE","platformVersion":"1.4.0","availabilityZone":"eu-north-1a","cpu":"512","memory":"1024",
			"group":"family:web","attributes":[{"name":"ecs.cpu-architecture","value":"arm64"}],"ephemeralStorage":{"sizeInGiB":20},
			"createdAt":"2026-03-04T08:58:00.001Z","overrides":{"containerOverrides":[{"name":"c0"}]},`
		ran = `"connectivity":"CONNECTED","connectivityAt":"2026-03-04T08:58:04.12Z","pullStartedAt":"2026-03-04T08:58:10.002Z",
			"pullStoppedAt":"2026-03-04T08:58:15.003Z","startedAt":"2026-03-04T08:58:20.004Z",`
		stopping       = `"desiredStatus":"STOPPED","stoppedReason":"it ended","executionStoppedAt":"2026-03-04T08:59:00Z","stoppingAt":"2026-03-04T08:59:10.005Z",`
		stopped        = stopping + `"lastStatus":"STOPPED","stoppedAt":"2026-03-04T08:59:40.006Z",`
		updated        = `"updatedAt":"2026-03-04T09:00:00.125Z",`
		withoutAddress = `"image":"web","cpu":"0","networkInterfaces":[]`
		withAddress    = `"image":"web","imageDigest":"sha256:1","runtimeId":"r-1","cpu":"0","memory":"256",
			"networkInterfaces":[{"attachmentId":"a-1","privateIpv4Address":"10.1.0.5"}]`
	)
	attached, deleted := `"attachments":[`+attachedAt("ATTACHED", "10.1.0.5")+`],`, `"attachments":[`+attachedAt("DELETED", "10.1.0.5")+`],`
	exit := func(code int) string { return fmt.Sprintf(`%s,"exitCode":%d`, withAddress, code) }
	for _, c := range []struct{ name, detail, want string }{
		{"provisioning, with a subnet but no address",
			fargate + updated + `"version":1,"lastStatus":"PROVISIONING","desiredStatus":"RUNNING",
			"attachments":[{"id":"a-1","type":"eni","status":"PRECREATED","details":[{"name":"subnetId","value":"subnet-1"}]}],` + containersWith("PENDING", withoutAddress, withoutAddress),
			"v1 PROVISIONING/RUNNING code= ip= spot=false updated=09:00:00.125 exits=-,-"},
		{"pending, with managed agents",
			fargate + updated + attached + `"version":2,"lastStatus":"PENDING","desiredStatus":"RUNNING","enableExecuteCommand":true,` +
				containersWith("PENDING", withAddress+`,"managedAgents":[{"name":"ExecuteCommandAgent","status":"PENDING"}]`, withAddress),
			"v2 PENDING/RUNNING code= ip=10.1.0.5 spot=false updated=09:00:00.125 exits=-,-"},
		{"on Spot, with a short fraction of a second and an address that does not parse",
			fargate + `"updatedAt":"2026-03-04T09:00:00.5Z","version":2,"lastStatus":"PENDING","desiredStatus":"RUNNING","startedBy":"ecs-svc/1",
			"capacityProviderName":"FARGATE_SPOT","attachments":[` + attachedAt("ATTACHED", "masked") + `],` + containersWith("PENDING", withoutAddress),
			"v2 PENDING/RUNNING code= ip= spot=true updated=09:00:00.500 exits=-"},
		{"running, with an injected container and with numbers in the overrides",
			fargate + ran + updated + attached + `"version":3,"lastStatus":"RUNNING","desiredStatus":"RUNNING","capacityProviderName":"FARGATE",
			"overrides":{"containerOverrides":[{"name":"c0","memory":128,"environment":[{"name":"A","value":"1"}]}]},` + containersWith("RUNNING", withAddress, `"cpu":"null"`),
			"v3 RUNNING/RUNNING code= ip=10.1.0.5 spot=false updated=09:00:00.125 exits=-,-"},
		{"running, with the interface as the second attachment",
			fargate + ran + updated + `"version":5,"lastStatus":"RUNNING","desiredStatus":"RUNNING",
			"attachments":[{"id":"a-0","type":"sdi","status":"ATTACHED","details":[]},` + attachedAt("ATTACHED", "10.1.0.6") + `],` +
				containersWith("RUNNING", withoutAddress+`,"managedAgents":[{"name":"ExecuteCommandAgent","status":"RUNNING","lastStartedAt":"2026-03-04T08:58:21.007Z"}]`),
			"v5 RUNNING/RUNNING code= ip=10.1.0.6 spot=false updated=09:00:00.125 exits=-"},
		{"deprovisioning, with the exit code already",
			fargate + ran + stopping + updated + attached + `"version":4,"lastStatus":"DEPROVISIONING","stopCode":"EssentialContainerExited",` + containersWith("STOPPED", exit(0)),
			"v4 DEPROVISIONING/STOPPED code=EssentialContainerExited ip=10.1.0.5 spot=false updated=09:00:00.125 exits=0"},
		{"stopped by a scheduler",
			fargate + ran + stopped + updated + deleted + `"version":6,"stopCode":"ServiceSchedulerInitiated",` + containersWith("STOPPED", exit(0), exit(143)),
			"v6 STOPPED/STOPPED code=ServiceSchedulerInitiated ip=10.1.0.5 spot=false updated=09:00:00.125 exits=0,143"},
		{"stopped, with one container out of memory",
			fargate + ran + stopped + updated + deleted + `"version":7,"stopCode":"EssentialContainerExited",` +
				containersWith("STOPPED", exit(143), exit(137)+`,"reason":"OutOfMemoryError: over its limit"`, exit(2)),
			"v7 STOPPED/STOPPED code=EssentialContainerExited ip=10.1.0.5 spot=false updated=09:00:00.125 exits=143,137(OOM),2"},
		{"stopped, with containers that disagree on the address",
			fargate + ran + stopped + updated + deleted + `"version":7,` + containersWith("STOPPED", `"exitCode":1,"networkInterfaces":[{"privateIpv4Address":"10.9.9.9"}]`, exit(0)),
			"v7 STOPPED/STOPPED code= ip=10.1.0.5 spot=false updated=09:00:00.125 exits=1,0"},
		{"failed to start, with no stop code and no exit code",
			fargate + stopped + updated + deleted + `"version":4,` + containersWith("STOPPED", withAddress),
			"v4 STOPPED/STOPPED code= ip=10.1.0.5 spot=false updated=09:00:00.125 exits=-"},
		{"on EC2, with no stop code, attachments or image",
			ran + stopped + updated + `"version":3,"launchType":"EC2","containerInstanceArn":"` + arnPrefix + `container-instance/1",` + containersWith("STOPPED", `"exitCode":255,"networkInterfaces":[]`),
			"v3 STOPPED/STOPPED code= ip= spot=false updated=09:00:00.125 exits=255"},
		{"a Spot interruption, with no version, time or containers",
			`"lastStatus":"RUNNING","desiredStatus":"STOPPED","stopCode":"SpotInterruption"`,
			"v0 RUNNING/STOPPED code=SpotInterruption ip= spot=false updated=00:00:00.000 exits="},
	} {
		got, err := decode(published("ECS Task State Change", `"taskArn":"`+arnPrefix+`task/pods/1",`+c.detail))
		if err != nil || summary(got) != c.want {
			t.Errorf("%s: error %v\n got %s\nwant %s", c.name, err, summary(got), c.want)
		}
	}
}

func TestDecodeIgnoresTheOtherEventsOfECS(t *testing.T) {
	for detailType, detail := range map[string]string{
		"ECS Service Action":          `"eventType":"INFO","eventName":"SERVICE_STEADY_STATE","createdAt":"2026-03-04T09:00:00.125Z"`,
		"ECS Deployment State Change": `"eventType":"INFO","deploymentId":"ecs-svc/1","reason":"begun","updatedAt":"2026-03-04T09:00:00Z"`,
		"ECS Container Instance State Change": `"version":9,"status":"ACTIVE","agentConnected":true,"versionInfo":{"agentVersion":"1"},
			"registeredResources":[{"name":"CPU","type":"INTEGER","integerValue":1024}],"updatedAt":"2026-03-04T09:00:00.125Z"`,
	} {
		if _, err := decode(published(detailType, detail)); !errors.Is(err, errOtherType) {
			t.Errorf("%s: error = %v, want the event ignored", detailType, err)
		}
	}
}
