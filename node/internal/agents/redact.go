package agents

import (
	"context"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/redact"
)

// An agent redacts its own texts, unless it or the node that sent its pod is too old
// for that. The node then does what it can, with texts that have already been cut.

// perTextByte is about how many bytes of Secrets can be compared in the time that it takes to index one of text.
const perTextByte = 32

// noteRedaction lets go of a pod's secrets once its agent has taken them over.
func (l *link) noteRedaction(byAgent bool) {
	if was := l.agentRedacts.Swap(byAgent); byAgent && !was {
		l.secrets.Store(new(redact.Set))
	}
}

// noteGiven remembers secrets that are about to be sent, since the task may print them after they have changed.
func (l *link) noteGiven(source string, values [][]byte) {
	if !l.agentRedacts.Load() {
		l.secrets.Load().Put(source, values)
	}
}

// noteSecrets stands in for what an earlier leader sent. It reports whether the Secrets could be read.
func (l *link) noteSecrets() bool {
	ctx, cancel := context.WithTimeout(l.ctx, supplyTimeout)
	defer cancel()
	values, problem := l.cfg.Supply.SecretValues(ctx, l.wanted().Pod)
	if problem == nil {
		l.secrets.Load().Put("secrets", values)
	}
	return problem == nil
}

// hider returns what takes secrets out of one message's texts.
func (l *link) hider(message channel.ToNode) func(string) string {
	read := sync.OnceValue(l.noteSecrets)
	return func(text string) string {
		switch secrets := l.secrets.Load(); {
		case message.Redacted || text == "":
			return text
		case !read() || !l.allowance.compared.AllowN(time.Now(), secrets.Size()+perTextByte*len(text)):
			return redact.Withheld
		default:
			return secrets.HideClipped(text)
		}
	}
}
