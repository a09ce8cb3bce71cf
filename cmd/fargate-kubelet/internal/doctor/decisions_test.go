package doctor

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

func TestPatterns(t *testing.T) {
	from := origin{"arn:aws:ecs:us-east-1:111122223333:cluster/c", "a.b", "id"}
	for pattern, want := range map[string]level{
		from.pattern():                      levelOK,
		origin{nodeName: "a"}.pattern():     levelFail,
		``:                                  levelFail,
		`{"source":["aws.ec2","aws.ecs"]}`:  levelOK,
		`{"source":["AWS.ECS",1,null,[]]}`:  levelFail,
		`{"detail.launchType":["FARGATE"]}`: levelOK,
		`{"detail":{"startedBy":[{"wildcard":"fargate-*/a_b/*"}]}}`:                    levelOK,
		`{"detail":{"startedBy":[{"wildcard":"fargate-\\*"}]}}`:                        levelFail,
		`{"source":[{"wildcard":"aws.ec."}]}`:                                          levelFail,
		`{"detail":{"$or":[{"group":["x"]},{"startedBy":[{"prefix":"fargate"}]}]}}`:    levelOK,
		`{"detail":{"$or":[{"group":["x"]},{"taskDefinitionArn":[{"prefix":"vk"}]}]}}`: levelFail,
		`{"$or":[{"source":[{"exists":true}]},{"region":["us-east-1"]}]}`:              levelOK,
		`{"source":[{"anything-but":"x"}]}`:                                            levelWarn,
		`{"source":[{"anything-but":"x"}],"region":["eu-west-1"]}`:                     levelFail,
		`{"source":[{"prefix":{"equals-ignore-case":"AWS"}}]}`:                         levelWarn,
		`{"detail":{"cpu":["256"]}}`:                                                   levelWarn,
		`{"detail":{"desiredStatus":["RUNNING"]}}`:                                     levelFail,
	} {
		if got := judgeRule(&rule{state: "ENABLED", pattern: pattern}, from); got.level != want {
			t.Errorf("%s: %s %s, want %s", pattern, got.level, got.text, want)
		}
	}
}

func TestPolicies(t *testing.T) {
	const (
		allow = `{"Effect":"Allow","Principal":{"Service":"events.amazonaws.com"},"Action":"sqs:SendMessage","Resource":"arn:aws:sqs:r:1:q"`
		deny  = `{"Effect":"Deny","Principal":"*","Action":["SQS:*"],"Resource":"*"`
	)
	for statements, want := range map[string]answer{
		allow + `}`: yes,
		allow + `,"Condition":{"ArnEquals":{"aws:SourceArn":["x","arn:aws:events:r:1:rule/n"]}}}`:      yes,
		allow + `,"Condition":{"ArnLike":{"AWS:sourcearn":"arn:aws:events:*:1:rule/?"}}}`:              yes,
		allow + `,"Condition":{"ArnEquals":{"aws:SourceArn":"arn:aws:events:r:1:rule/other"}}}`:        no,
		allow + `,"Condition":{"StringEquals":{"aws:SourceAccount":"2"}}}`:                             no,
		allow + `,"Condition":{"StringEquals":{"aws:SourceOrgID":"o-1"}}}`:                             unknown,
		`[` + allow + `},` + deny + `,"Condition":{"Bool":{"aws:SecureTransport":false}}}]`:            yes,
		`[` + allow + `},` + deny + `,"Condition":{"StringNotEquals":{"aws:SourceVpce":"vpce-1"}}}]`:   unknown,
		`[` + allow + `},` + deny + `}]`:                                                               no,
		`{"Effect":"Allow","Principal":{"Service":["sns.amazonaws.com"]},"Action":"*","Resource":"*"}`: no,
		`{"Effect":"Allow","Principal":"*","Action":"sqs:ReceiveMessage","Resource":"*"}`:              no,
		`{"Effect":"Allow","Principal":"*","Action":"*","Resource":"arn:aws:sqs:r:1:other"}`:           no,
	} {
		if got := allowsSend(`{"Statement":`+statements+`}`, "arn:aws:sqs:r:1:q", "arn:aws:events:r:1:rule/n"); got.answer != want {
			t.Errorf("%s: %+v, want %d", statements, got, want)
		}
	}
}

func TestLag(t *testing.T) {
	for lag, want := range map[time.Duration]level{-time.Minute: levelWarn, -time.Millisecond: levelOK, time.Second: levelOK, time.Minute: levelWarn} {
		if got := judgeLag(lag); got.level != want {
			t.Errorf("%s: %s %s, want %s", lag, got.level, got.text, want)
		}
	}
}

func TestLagIsCountedFromWhenECSTold(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(1000+second, 0) }
	read := task.Snapshot{Version: 5, StartedAt: at(0), ExecutionStoppedAt: at(8), StoppingAt: at(28), StoppedAt: at(40)}
	for name, test := range map[string]struct{ version, seen, want int64 }{
		"the version read ended the pod":            {5, 41, 40},
		"the task has stopped since":                {4, 29, 28},
		"the event came after it had stopped":       {4, 60, 28},
		"the exit was reported before the stopping": {3, 9, 8},
		"the exit was reported while the agent ran": {3, 4, 3},
	} {
		if got := reportedAt(read, test.version, at(3), at(test.seen)); !got.Equal(at(test.want)) {
			t.Errorf("%s: second %d, want %d", name, got.Unix()-1000, test.want)
		}
	}
}

func TestOnlyTheCallsOwnExitCodesAreBlamedOnServices(t *testing.T) {
	for code, want := range map[int32]level{0: levelOK, channel.ExitUsage: levelWarn, channel.ExitNoAddress: levelFail, channel.ExitNoAnswer: levelFail, exitNoLauncher: levelFail} {
		if got, judged := judgeCall(&corev1.ContainerStateTerminated{ExitCode: code}); !judged || got.level != want || (got.fix == "") != (want == levelOK) {
			t.Errorf("exit code %d: %+v, want %s", code, got, want)
		}
	}
	for _, end := range []*corev1.ContainerStateTerminated{nil, {ExitCode: 1}, {ExitCode: 127}, {ExitCode: 137}} {
		if got, judged := judgeCall(end); judged {
			t.Errorf("%v: %+v, want no verdict", end, got)
		}
	}
}
