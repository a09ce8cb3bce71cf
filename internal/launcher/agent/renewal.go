package agent

import (
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/local"
)

// renewal is a shim's request for its container's present values. The shim limits the wait.
type renewal struct {
	// open holds until there is an answer, and sent once the node has been asked.
	open, sent bool
	// answer waits to be sent to the shim.
	answer *local.Renewal
}

func (a *agent) requestRenewal(name string) {
	if a.shims[name].renewal = (renewal{open: true}); a.node == nil {
		a.forgoRenewals()
	}
}

// receiveRenewal notes the secrets for redaction before any program can read them.
func (a *agent) receiveRenewal(r *channel.Renewal) {
	var c *shim
	a.observe(func() { c = a.shims[r.Container.Name] })
	if c == nil {
		return
	}
	answer := &local.Renewal{Problem: r.Problem}
	if r.Problem == "" {
		a.secrets.Put("environment of "+r.Container.Name, r.Secrets)
		answer.Container = &r.Container
	}
	a.update(func() { c.renewal = renewal{answer: answer} })
}

// takeRenewalRequests returns the names that the node has yet to be asked about.
func (s *state) takeRenewalRequests() (names []string) {
	for name, c := range s.shims {
		if c.renewal.open && !c.renewal.sent {
			c.renewal.sent, names = true, append(names, name)
		}
	}
	return names
}

func (s *state) askForRenewalsAgain() {
	for _, c := range s.shims {
		c.renewal.sent = false
	}
}

// forgoRenewals lets the containers restart with the values that they have.
func (s *state) forgoRenewals() {
	for _, c := range s.shims {
		if c.renewal.open {
			c.renewal = renewal{answer: &local.Renewal{}}
		}
	}
}
