// Package doctor checks that a node's surroundings are set up as it needs them.
// The checks only read; the canary alone creates something, one pod.
package doctor

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/aws/aws-sdk-go-v2/aws"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/fargate-kubelet/fargate-kubelet/node"
)

// readTimeout covers one look-up with its retries.
const readTimeout = 15 * time.Second

// Config is the node's settings, and the clients to check them with.
type Config struct {
	// Node and API hold only settings. Their clients are not set.
	Node        node.Config
	API         node.APIConfig
	QueueURL    string
	LeaderElect bool

	// AWSErr and KubeErr say why there is no such client. The other side is still checked.
	AWS        aws.Config
	AWSErr     error
	Kube       kubernetes.Interface
	KubeConfig *rest.Config
	KubeErr    error

	// ServiceAccount, if set, has its RBAC checked instead of the caller's.
	ServiceAccount types.NamespacedName
	// Canary is nil unless a pod is to be launched.
	Canary *Canary
}

type level int

const (
	levelOK level = iota
	levelWarn
	levelFail
)

func (l level) String() string { return [...]string{"ok", "warn", "fail"}[l] }

type finding struct {
	level     level
	text, fix string
}

func ok(format string, args ...any) finding { return finding{text: fmt.Sprintf(format, args...)} }

func warn(format string, args ...any) finding {
	return finding{level: levelWarn, text: fmt.Sprintf(format, args...)}
}

func fail(format string, args ...any) finding {
	return finding{level: levelFail, text: fmt.Sprintf(format, args...)}
}

func (f finding) fixBy(format string, args ...any) finding {
	f.fix = fmt.Sprintf(format, args...)
	return f
}

func notChecked(needs string) finding { return warn("not checked: see the %s line", needs) }

type check struct {
	name string
	run  func(context.Context) finding
}

// Run prints a line for each check, in a fixed order, and returns how many failed.
func Run(ctx context.Context, cfg Config, out io.Writer) (failures int) {
	report := func(name string, f finding) {
		if f.level == levelFail {
			failures++
		}
		line := fmt.Sprintf("%-4s  %-20s %s", f.level, name, oneLine(f.text))
		if f.fix != "" {
			line = strings.TrimSuffix(line, ".") + ". Fix: " + oneLine(f.fix)
		}
		_, _ = fmt.Fprintln(out, line)
	}

	checks := append(awsChecks(ctx, cfg), kubeChecks(cfg)...)
	findings := make([]chan finding, len(checks))
	for i, c := range checks {
		findings[i] = make(chan finding, 1)
		go func() { findings[i] <- c.run(ctx) }()
	}
	for i, c := range checks {
		if f := <-findings[i]; ctx.Err() == nil {
			report(c.name, f)
		}
	}
	if cfg.Canary != nil && ctx.Err() == nil {
		runCanary(ctx, cfg, func(f finding) { report("canary", f) })
	}
	return failures
}

// oneLine keeps text from AWS or a pod from breaking the line or steering the terminal.
func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}

// timed gives a look-up its deadline.
func timed[T any](ctx context.Context, read func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	return read(ctx)
}
