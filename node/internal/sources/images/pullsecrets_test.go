package images

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/sandbox/localaws"
)

func startCloud(t *testing.T) *localaws.Cloud {
	cloud := must(localaws.Start(localaws.Config{Timings: localaws.Timings{SecretDeletion: 200 * time.Millisecond}}))
	t.Cleanup(cloud.Close)
	return cloud
}

type replica struct {
	*PullSecrets
	t        *testing.T
	clock    *clocktesting.FakeClock
	used     map[string]bool
	complete bool
	log      bytes.Buffer
}

func newReplica(t *testing.T, cloud *localaws.Cloud, clusterID string) *replica {
	r := &replica{t: t, clock: clocktesting.NewFakeClock(time.Now()), used: map[string]bool{}, complete: true}
	r.PullSecrets = NewPullSecrets(PullSecretsConfig{
		Secrets: infra.NewSecrets(cloud.SDKConfig()), NodeName: "fargate", ClusterID: clusterID, Digest: keyed("key"),
		InUse:     func(context.Context) (map[string]bool, bool) { return r.used, r.complete },
		Retention: time.Hour, Clock: r.clock, Log: slog.New(slog.NewTextHandler(&r.log, nil)),
	})
	return r
}

func keyed(key string) func([]byte) []byte {
	return func(data []byte) []byte {
		mac := hmac.New(sha256.New, []byte(key))
		mac.Write(data)
		return mac.Sum(nil)
	}
}

func (r *replica) ensure(namespace string) string {
	return must(r.Ensure(r.t.Context(), namespace, app, login("example.com", "hunter2")))
}

func (r *replica) cleanUpAfter(wait time.Duration) {
	r.clock.Step(wait)
	must(0, r.cleanUp(r.t.Context()))
}

func stored(cloud *localaws.Cloud) (arns []string) {
	for _, secret := range cloud.Secrets() {
		arns = append(arns, secret.ARN)
	}
	return arns
}

func TestOneSecretForEachNamespaceAndCredential(t *testing.T) {
	cloud := startCloud(t)
	cloud.LoseReplies("CreateSecret", 1)
	arns := make([]string, 8)
	var all sync.WaitGroup
	for i := range arns {
		all.Go(func() { arns[i] = newReplica(t, cloud, "c1").ensure("a") })
	}
	all.Wait()
	for _, arn := range arns {
		equal(t, []string{arn}, stored(cloud))
	}
	equal(t, cloud.Secrets()[0].Value, `{"username":"robot","password":"hunter2"}`)

	r := newReplica(t, cloud, "c1")
	equal(t, r.ensure("a"), arns[0])
	calls := cloud.Calls(localaws.SecretsManager)
	equal(t, must(r.Ensure(t.Context(), "a", "example.com/other", login("example.com", "hunter2"))), arns[0])
	equal(t, must(r.Ensure(t.Context(), "a", "busybox", login("example.com", "hunter2"))), "")
	equal(t, must(r.Ensure(t.Context(), "a", localaws.ECRHost+"/app", login(localaws.ECRHost, "hunter2"))), "")
	equal(t, r.Name("a", app, login("example.com", "hunter2")), cloud.Secrets()[0].Name)
	equal(t, cloud.Calls(localaws.SecretsManager), calls)

	r.ensure("b")
	must(r.Ensure(t.Context(), "a", app, login("example.com", "rotated")))
	equal(t, len(stored(cloud)), 3)
}

func TestNamesDependOnTheKey(t *testing.T) {
	name := func(key string) string {
		return NewPullSecrets(PullSecretsConfig{NodeName: "fargate", ClusterID: "c1", Digest: keyed(key)}).Name("a", app, login("example.com", "p"))
	}
	if !strings.HasPrefix(name("one"), "fargate-kubelet/fargate/c1/a/") || name("one") == name("two") {
		t.Errorf("got %s and %s", name("one"), name("two"))
	}
}

func TestASecretDeletedByHandComesBack(t *testing.T) {
	cloud := startCloud(t)
	r := newReplica(t, cloud, "c1")
	first := r.ensure("a")
	must(secretsmanager.NewFromConfig(cloud.SDKConfig()).DeleteSecret(t.Context(), &secretsmanager.DeleteSecretInput{SecretId: &first}))
	r.clock.Step(arnLifetime + time.Nanosecond)
	second := r.ensure("a")
	equal(t, stored(cloud), []string{second})
}

func TestCleanUp(t *testing.T) {
	cloud := startCloud(t)
	cloud.ShortPages(1)
	foreign, before := newReplica(t, cloud, "c10").ensure("a"), newReplica(t, cloud, "c1")
	byName, byARN, relaunched := before.ensure("name"), before.ensure("arn"), before.ensure("relaunched")
	before.ensure("unused")

	r := newReplica(t, cloud, "c1")
	r.used = map[string]bool{r.Name("name", app, login("example.com", "hunter2")): true, byARN: true}
	r.cleanUpAfter(0)
	r.cleanUpAfter(59 * time.Minute)
	r.ensure("relaunched")
	r.complete = false
	r.cleanUpAfter(2 * time.Minute)
	equal(t, len(stored(cloud)), 5)
	r.complete = true
	r.cleanUpAfter(0)
	equal(t, stored(cloud), []string{foreign, byName, byARN, relaunched})

	r.used = nil
	r.cleanUpAfter(59 * time.Minute)
	equal(t, stored(cloud), []string{foreign, byName, byARN})
	r.cleanUpAfter(time.Minute)
	again := r.ensure("name")
	equal(t, stored(cloud), []string{foreign, again})
}

func TestALaunchDuringDeletionGetsANewSecret(t *testing.T) {
	cloud := startCloud(t)
	r := newReplica(t, cloud, "c1")
	first := r.ensure("a")
	undo := cloud.FailCalls(localaws.CallFault{Target: "DeleteSecret", Failure: localaws.Hang, Times: 1})
	var pass sync.WaitGroup
	pass.Go(func() { r.cleanUpAfter(time.Hour) })
	waitForCalls(t, cloud, "DeleteSecret", 1)
	second := r.ensure("a")
	undo()
	pass.Wait()
	if second == first {
		t.Error("got the secret that was being deleted")
	}
	equal(t, stored(cloud), []string{second})
}

func TestDenials(t *testing.T) {
	cloud := startCloud(t)
	r := newReplica(t, cloud, "c1")
	undo := cloud.Outage("CreateSecret", localaws.AccessDenied)
	_, err := r.Ensure(t.Context(), "a", app, login("example.com", "hunter2"))
	failsWith(t, err, "allow secretsmanager:CreateSecret")
	undo()

	arn := r.ensure("a")
	cloud.Outage("DeleteSecret", localaws.AccessDenied)
	r.clock.Step(time.Hour)
	failsWith(t, r.cleanUp(t.Context()), "allow secretsmanager:DeleteSecret")
	equal(t, r.ensure("a"), arn)
}

func TestDeniedListingWarnsOnlyOnceSomethingIsStored(t *testing.T) {
	cloud := startCloud(t)
	cloud.Outage("ListSecrets", localaws.AccessDenied)
	r := newReplica(t, cloud, "c1")
	r.cfg.Retention = 40 * time.Millisecond
	run := func() string {
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- r.Run(ctx) }()
		waitForCalls(t, cloud, "ListSecrets", cloud.Calls("ListSecrets")+3)
		cancel()
		equal(t, <-done, nil)
		return r.log.String()
	}
	equal(t, run(), "")
	r.ensure("a")
	if log := run(); !strings.Contains(log, "allow secretsmanager:ListSecrets") {
		t.Errorf("the log is %q", log)
	}
}

func waitForCalls(t *testing.T, cloud *localaws.Cloud, operation string, calls int) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); cloud.Calls(operation) < calls; time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%s was not called %d times", operation, calls)
		}
	}
}

func TestARenewedSecretIsKeptAndNeedsNoCallToEnsure(t *testing.T) {
	cloud := startCloud(t)
	r := newReplica(t, cloud, "c1")
	arn := r.ensure("a")
	for range 3 {
		r.cleanUpAfter(40 * time.Minute)
		r.Renew(t.Context(), "a", app, login("example.com", "hunter2"))
	}
	calls := cloud.Calls(localaws.SecretsManager)
	equal(t, r.ensure("a"), arn)
	equal(t, cloud.Calls(localaws.SecretsManager), calls)
}
