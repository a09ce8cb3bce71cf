package payload

import (
	"slices"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
)

// Renewal resolves a container again for its next run. It needs no image: the launcher keeps
// the words that came from there, so a tag that has moved cannot change the command.
func Renewal(m *podmodel.Model, c podmodel.Container, s podenv.Sources) channel.Renewal {
	out := channel.Container{Name: c.Name}
	process, err := podenv.Resolve(m, c, s)
	if err == nil {
		out.Env, err = environment(process)
	}
	if err != nil {
		return channel.Renewal{Container: channel.Container{Name: c.Name}, Problem: err.Error()}
	}
	for _, value := range slices.Concat(process.Command, process.Args) {
		out.Argv = append(out.Argv, value.Text)
	}
	return channel.Renewal{Container: out, Secrets: environmentSecrets([]podmodel.Container{c}, s.Secrets)}
}
