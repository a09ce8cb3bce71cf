package task_test

import (
	"testing"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// Tasks outlive upgrades: a change here would orphan them, or launch them twice.
func TestIdentityFormatsAreStable(t *testing.T) {
	owner := task.Owner{UID: "0b1c2d3e-0000-4000-8000-123456789abc", Attempt: 12, NameKey: task.NameKey("default", "web")}
	for _, c := range []struct{ got, want string }{
		{task.StartedBy("fargate.eu-1", "c1"), "fargate-kubelet/fargate_eu-1/c1"},
		{owner.Group(), "fk1_0b1c2d3e-0000-4000-8000-123456789abc_12_82b3ade9d00cd1642a4d"},
		{owner.ClientToken(), "0b1c2d3e-0000-4000-8000-123456789abc-12"},
		{task.ID("arn:aws:ecs:us-east-1:111122223333:task/cluster/abc"), "abc"},
		{task.ID("arn:aws:ecs:us-east-1:111122223333:task/abc"), "abc"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}

func TestOwnerOf(t *testing.T) {
	const (
		ours   = "fargate-kubelet/node/c1"
		legacy = "arn:aws:ecs:us-east-1:111122223333:task-definition/vk-podspec_c_default_web:1"
	)
	for _, c := range []struct {
		name, startedBy, group, definition string
		want                               task.Owner
	}{
		{"ours", ours, "fk1_u_3_key", "", task.Owner{UID: "u", Attempt: 3, NameKey: "key"}},
		{"the old provider's", "u", "family:x", legacy, task.Owner{UID: "u"}},
		{"the old provider's definition, run by hand", "", "family:x", legacy, task.Owner{}},
		{"another cluster's", ours + "0", "fk1_u_3_key", "", task.Owner{}},
		{"a later format", ours, "fk2_u_3_key", "", task.Owner{}},
		{"no UID", ours, "fk1__3_key", "", task.Owner{}},
		{"attempt 0", ours, "fk1_u_0_key", "", task.Owner{}},
		{"attempt too large", ours, "fk1_u_2147483648_key", "", task.Owner{}},
		{"a part missing", ours, "fk1_u_3", "", task.Owner{}},
	} {
		got, ok := task.OwnerOf(&task.Snapshot{StartedBy: c.startedBy, Group: c.group, DefinitionARN: c.definition}, ours)
		if got != c.want || ok != (c.want.UID != "") {
			t.Errorf("%s: got %+v, %v; want %+v", c.name, got, ok, c.want)
		}
	}
}

func TestStoppingAndStopped(t *testing.T) {
	for _, c := range []struct {
		last, desired     string
		stopping, stopped bool
	}{
		{"RUNNING", "RUNNING", false, false},
		{"A_NEW_STATE", "RUNNING", false, false},
		{"RUNNING", "STOPPED", true, false},
		{"DEPROVISIONING", "STOPPED", true, false},
		{"STOPPED", "STOPPED", true, true},
		{"DELETED", "", true, true},
	} {
		s := task.Snapshot{LastStatus: c.last, DesiredStatus: c.desired}
		if s.Stopping() != c.stopping || s.Stopped() != c.stopped {
			t.Errorf("%+v: stopping %v, stopped %v", c, s.Stopping(), s.Stopped())
		}
	}
}

func TestChangedAt(t *testing.T) {
	s := task.Snapshot{CreatedAt: time.Unix(1, 0), StartedAt: time.Unix(3, 0), PullStoppedAt: time.Unix(2, 0)}
	if got := s.ChangedAt().Unix(); got != 3 {
		t.Errorf("a read changed at %d, want its latest time, 3", got)
	}
	s.UpdatedAt = time.Unix(5, 0)
	if got := s.ChangedAt().Unix(); got != 5 {
		t.Errorf("an event changed at %d, want its own time, 5", got)
	}
}

func TestContainerIDsKeepTheirFormat(t *testing.T) {
	for text, id := range map[string]task.ContainerID{
		"ecs://t1/main":   {Task: "t1", Container: "main"},
		"ecs://t1/main#2": {Task: "t1", Container: "main", Restarts: 2},
		"ecs:///main":     {Container: "main"},
	} {
		if got, ours := task.ParseContainerID(text); got != id || !ours || id.String() != text {
			t.Errorf("%q reads as %#v (%t), and %#v is written as %q", text, got, ours, id, id)
		}
	}
	for _, text := range []string{"", "containerd://t1/main"} {
		if id, ours := task.ParseContainerID(text); ours || id != (task.ContainerID{}) {
			t.Errorf("%q reads as %#v", text, id)
		}
	}
}
