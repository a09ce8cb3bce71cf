package sources

import (
	"context"
	"encoding/base64"
	"fmt"
	"hash/maphash"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fargate-kubelet/fargate-kubelet/internal/intent"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/payload"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// As on a kubelet, a token is replaced when this much of its life has passed.
const tokenLifeUsed = 0.8

func (s *Supply) linkSources(ctx context.Context, link *intent.Link) (payload.Sources, *task.Problem) {
	sources, problem := s.sources(ctx, link.Pod)
	if problem != nil {
		return sources, problem
	}
	sources.Addresses, sources.Finished = link.Addresses, link.Finished
	var err error
	if sources.Services, err = s.services.For(ctx, link.Pod.Namespace); err != nil {
		return sources, unread("Services for the environment:", err)
	}
	return sources, nil
}

// Pod resolves a wrapped pod for its launcher, and returns the Secrets' values that it is given outside volumes.
func (s *Supply) Pod(ctx context.Context, link *intent.Link) (*channel.Pod, [][]byte, *task.Problem) {
	sources, problem := s.linkSources(ctx, link)
	if problem != nil {
		return nil, nil, problem
	}
	if sources.Images, problem = s.images(ctx, link.Pod); problem != nil {
		return nil, nil, problem
	}
	pod, err := payload.Pod(link.Pod, sources)
	if err != nil {
		return nil, nil, &task.Problem{Reason: task.ReasonConfigError, Message: err.Error()}
	}
	pod.Redact, pod.Secrets = true, environmentSecrets(link, sources.Secrets)
	if size := pod.WireSize(); size > channel.MaxToAgent {
		return nil, nil, &task.Problem{Reason: task.ReasonConfigError, Message: fmt.Sprintf(
			"the containers' environments and arguments come to %d MiB once encoded, and a task can be sent %d MiB; move large values into files", size>>20, channel.MaxToAgent>>20)}
	}
	return pod, pod.Secrets, nil
}

// environmentSecrets leaves out a Secret's other keys, which the task is not to be given.
func environmentSecrets(link *intent.Link, secrets map[string]*corev1.Secret) (values [][]byte) {
	type key struct{ secret, key string }
	// The empty key stands for all.
	used := map[key]bool{}
	for _, c := range containersOf(link.Pod) {
		if slices.Contains(link.Finished, c.Name) {
			continue
		}
		for _, from := range c.EnvFrom {
			if from.SecretRef != nil {
				used[key{from.SecretRef.Name, ""}] = true
			}
		}
		for _, env := range c.Env {
			if from := env.ValueFrom; from != nil && from.SecretKeyRef != nil {
				used[key{from.SecretKeyRef.Name, from.SecretKeyRef.Key}] = true
			}
		}
	}
	for name, secret := range secrets {
		for k, value := range secret.Data {
			if used[key{name, ""}] || used[key{name, k}] {
				values = append(values, value)
			}
		}
	}
	return values
}

// SecretValues returns the present values of the Secrets that a pod refers to. They must not be changed.
func (s *Supply) SecretValues(ctx context.Context, pod *corev1.Pod) ([][]byte, *task.Problem) {
	sources, problem := s.sources(ctx, pod)
	return valuesOf(sources.Secrets), problem
}

func valuesOf(secrets map[string]*corev1.Secret) (values [][]byte) {
	for _, secret := range secrets {
		values = slices.AppendSeq(values, maps.Values(secret.Data))
	}
	return values
}

// stamp is kept by the agent for each volume, so that a new leader sends and mints nothing needlessly.
type stamp struct {
	// content is a keyed digest of the volume without its tokens.
	content string
	// refresh is when its tokens are due; zero if it has none.
	refresh time.Time
}

func (s stamp) String() string {
	if s.refresh.IsZero() {
		return s.content
	}
	return s.content + "/" + strconv.FormatInt(s.refresh.UnixMilli(), 10)
}

func parseStamp(text string) stamp {
	content, refresh, _ := strings.Cut(text, "/")
	if millis, err := strconv.ParseInt(refresh, 10, 64); err == nil {
		return stamp{content, time.UnixMilli(millis)}
	}
	return stamp{content: content}
}

// TokensDue returns when a volume with this stamp needs new tokens, or zero if it has none.
func TokensDue(stamp string) time.Time { return parseStamp(stamp).refresh }

// Draft is a volume that has cost little so far: its files share their bytes with the node's caches.
type Draft struct {
	Name string
	// Size is about what it takes to send, and so what Finish and sending cost.
	Size int
	// Finish returns the volume with its stamp and tokens, or nil if the agent's stamp says that it has it.
	Finish func(ctx context.Context, have string) (*channel.Volume, *task.Problem)
}

// Volumes returns a pod's volumes. With a problem it still returns those that can be made.
func (s *Supply) Volumes(ctx context.Context, link *intent.Link) (drafts []Draft, problem *task.Problem) {
	pod := link.Pod
	sources, problem := s.linkSources(ctx, link)
	if problem != nil {
		return nil, problem
	}
	if security := pod.Spec.SecurityContext; security != nil && security.FSGroup != nil {
		// An image's user only narrows file modes, so a registry that is down holds up nothing.
		sources.Images, _ = s.images(ctx, pod)
	}
	bare, err := payload.Files(pod, sources)
	if err != nil {
		problem = &task.Problem{Reason: task.ReasonMountError, Message: err.Error()}
	}
	tokens := payload.TokenVolumes(pod)
	secrets := sync.OnceValue(func() contentSet { return contentSet{}.with(valuesOf(sources.Secrets)...) })
	for _, volume := range bare {
		finish := func(ctx context.Context, have string) (*channel.Volume, *task.Problem) {
			return s.finish(ctx, pod, sources, volume, tokens[volume.Name], parseStamp(have), secrets)
		}
		drafts = append(drafts, Draft{Name: volume.Name, Size: volume.WireSize(), Finish: finish})
	}
	return drafts, problem
}

func (s *Supply) finish(ctx context.Context, pod *corev1.Pod, sources payload.Sources, volume channel.Volume, tokens []payload.Token, held stamp, secrets func() contentSet) (*channel.Volume, *task.Problem) {
	digest := volume.Digest()
	next := stamp{content: base64.RawURLEncoding.EncodeToString(s.cfg.Key.Digest("volume", digest[:])[:12])}
	if held.content == next.content && (held.refresh.IsZero() || time.Now().Before(held.refresh)) {
		return nil, nil
	}
	if len(tokens) > 0 {
		var err error
		sources.Tokens = map[payload.Token]string{}
		if volume.Files, next.refresh, err = s.withTokens(ctx, pod, sources, volume.Name, tokens); err != nil {
			return nil, &task.Problem{Reason: task.ReasonMountError, Message: "failed to fetch token: " + err.Error()}
		}
	}
	for _, token := range sources.Tokens {
		secrets().with([]byte(token))
	}
	for i, file := range volume.Files {
		volume.Files[i].Secret = secrets().has(file.Data)
	}
	volume.Stamp = next.String()
	return &volume, nil
}

// contentSet knows contents by their hash. A secret is known by its content, whichever way it came into a volume.
type contentSet map[uint64]bool

var contentSeed = maphash.MakeSeed()

func (c contentSet) with(contents ...[]byte) contentSet {
	for _, content := range contents {
		c[maphash.Bytes(contentSeed, content)] = true
	}
	return c
}

func (c contentSet) has(content []byte) bool { return c[maphash.Bytes(contentSeed, content)] }

// withTokens makes one volume's files with fresh tokens, which are bound to the pod and so end with it. It adds them to sources.Tokens.
func (s *Supply) withTokens(ctx context.Context, pod *corev1.Pod, sources payload.Sources, name string, tokens []payload.Token) ([]channel.File, time.Time, error) {
	now := time.Now()
	refresh := now.Add(s.cfg.TokenRefresh)
	for _, token := range tokens {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			ExpirationSeconds: &token.ExpirationSeconds,
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
		}}
		if token.Audience != "" {
			request.Spec.Audiences = []string{token.Audience}
		}
		issued, err := s.cfg.Kube.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(ctx, accountOf(pod), request, metav1.CreateOptions{})
		if err != nil {
			return nil, refresh, err
		}
		// The API server may grant less than was asked. Its clock is not ours, so it counts only for that.
		life := min(time.Duration(token.ExpirationSeconds)*time.Second, max(issued.Status.ExpirationTimestamp.Sub(now), time.Minute))
		sources.Tokens[token], refresh = issued.Status.Token, earliest(refresh, now.Add(time.Duration(tokenLifeUsed*float64(life))))
	}
	files, err := payload.FilesOf(pod, sources, name)
	return files, refresh, err
}

// earliest takes a zero time for none.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
