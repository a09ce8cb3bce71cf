package payload

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

func TestARenewalHasOnlyItsOwnWordsAndSecrets(t *testing.T) {
	pod := podOf(t, `containers: [
  {name: main, image: unread, args: ["--key=$(KEY)"], env: [{name: KEY, valueFrom: {secretKeyRef: {name: db, key: abs}}}]},
  {name: other, image: unread, env: [{name: KEY, valueFrom: {secretKeyRef: {name: db, key: up}}}]},
  {name: orphan, image: unread, envFrom: [{secretRef: {name: gone}}]}]`)
	m, s := podmodel.Read(pod), sources.Sources
	s.Pod = pod
	for i, want := range map[int]channel.Renewal{
		0: {
			Container: channel.Container{Name: "main", Argv: []string{"--key=/hunter2"}, Env: map[string]string{"KEY": "/hunter2", "HOSTNAME": "web-0"}},
			Secrets:   [][]byte{[]byte("/hunter2")},
		},
		2: {Container: channel.Container{Name: "orphan"}, Problem: `secret "gone" not found`},
	} {
		if diff := cmp.Diff(want, Renewal(m, m.Containers[i], s)); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
}
