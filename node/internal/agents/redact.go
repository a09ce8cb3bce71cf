package agents

import (
	"context"
	"sync"
	"time"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/redact"
)

// An agent redacts its own texts, unless it or the node that sent its pod is too old
// for that. The node then redacts them, as well as it can once they have been cut to length.

// perTextByte is about how many bytes of Secrets can be compared in the time that it takes to index one of text.
const perTextByte = 32

// noteRedaction forgets a pod's secrets once its agent redacts them itself.
func (a *agent) noteRedaction(byAgent bool) {
	if was := a.redactsItself.Swap(byAgent); byAgent && !was {
		a.secrets.Store(new(redact.Set))
	}
}

// noteGiven remembers secrets that are about to be sent, since the task may print them after they have changed.
func (a *agent) noteGiven(source string, values [][]byte) {
	if !a.redactsItself.Load() {
		a.secrets.Load().Put(source, values)
	}
}

// noteSecrets remembers the Secrets' present values, which are the best guess at what an
// earlier leader sent. It reports whether they could be read.
func (a *agent) noteSecrets() bool {
	ctx, cancel := context.WithTimeout(a.ctx, sourcesTimeout)
	defer cancel()
	values, problem := a.pool.cfg.Sources.SecretValues(ctx, a.newestLink())
	if problem == nil {
		a.secrets.Load().Put("secrets", values)
	}
	return problem == nil
}

// redactor returns a function that takes secrets out of one message's texts.
func (a *agent) redactor(message channel.ToNode) func(string) string {
	read := sync.OnceValue(a.noteSecrets)
	return func(text string) string {
		switch secrets := a.secrets.Load(); {
		case message.Redacted || text == "":
			return text
		case !read() || !a.limits.compared.AllowN(time.Now(), secrets.Size()+perTextByte*len(text)):
			return redact.Withheld
		default:
			return secrets.HideClipped(text)
		}
	}
}
