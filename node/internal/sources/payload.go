package sources

import (
	"context"
	"encoding/base64"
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
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/payload"
	"github.com/fargate-kubelet/fargate-kubelet/internal/task"
)

// As on a kubelet, a token is replaced when this much of its life has passed.
const tokenLifeUsed = 0.8

// readObjects reads the ConfigMaps and Secrets that a wrapped pod refers to.
func (r *Reader) readObjects(ctx context.Context, link *intent.Link) (found podmodel.Objects, _ *task.Problem) {
	m := link.Model
	if m.TooLarge != nil {
		return found, &task.Problem{Reason: task.ReasonUnsupported, Message: m.TooLarge.Error()}
	}
	// An object that there is no room for fails only the volumes and variables that use it.
	var err error
	found.ConfigMaps, err = r.configMaps.Get(ctx, link.Pod.UID, m.Namespace, m.References.ConfigMaps)
	if found.UnreadConfigMaps, err = splitUnread(err); err != nil {
		return found, readFailure("ConfigMap", err)
	}
	found.Secrets, err = r.secrets.Get(ctx, link.Pod.UID, m.Namespace, m.References.Secrets)
	if found.UnreadSecrets, err = splitUnread(err); err != nil {
		return found, readFailure("Secret", err)
	}
	return found, nil
}

// payloadSources gathers all that a wrapped pod draws on, but for its images and tokens.
func (r *Reader) payloadSources(ctx context.Context, link *intent.Link) (sources payload.Sources, problem *task.Problem) {
	sources.Pod, sources.Addresses, sources.Finished = link.Pod, link.Addresses, link.Finished
	sources.APIHost, sources.APIPort = r.cfg.Options.APIHost, r.cfg.Options.APIPort
	sources.ServiceAt = r.cfg.Directory.ServiceAt
	if sources.Objects, problem = r.readObjects(ctx, link); problem != nil {
		return sources, problem
	}
	var err error
	if sources.Services, err = r.cfg.Directory.Visible(ctx, link.Model.Namespace); err != nil {
		return sources, readFailure("Services for the environment:", err)
	}
	return sources, nil
}

// Pod resolves a wrapped pod for its launcher, and returns the Secrets' values that it is given outside volumes.
func (r *Reader) Pod(ctx context.Context, link *intent.Link, withServices bool) (*channel.Pod, [][]byte, *task.Problem) {
	sources, problem := r.payloadSources(ctx, link)
	if problem != nil {
		return nil, nil, problem
	}
	if sources.Images, problem = r.launchedImages(ctx, link); problem != nil {
		return nil, nil, problem
	}
	sources.WithoutServices = !withServices
	pod, err := payload.Pod(link.Model, sources)
	if err != nil {
		return nil, nil, &task.Problem{Reason: task.ReasonConfigError, Message: err.Error()}
	}
	if cluster := pod.Network.Cluster; cluster != nil {
		// Should port 53 be among those that the launch did not know, the agent raises the Event.
		logins, _, _ := r.pullSecrets(ctx, link.Pod.UID, link.Model)
		cluster.OwnedPorts = link.Model.OwnedPorts(r.exposedImages(ctx, link.Model, logins, sources.Images))
		cluster.OnlyExposed = link.Model.OnlyExposed(cluster.OwnedPorts)
	}
	return pod, pod.Secrets, nil
}

// Renewal resolves one of a pod's containers for its next run. As a kubelet does, it reads what its watches last saw.
func (r *Reader) Renewal(ctx context.Context, link *intent.Link, container string, withServices bool) (channel.Renewal, *task.Problem) {
	sources, problem := r.payloadSources(ctx, link)
	if problem != nil {
		return channel.Renewal{}, problem
	}
	sources.WithoutServices = !withServices
	c, _ := link.Model.Container(container)
	return payload.Renewal(link.Model, c, sources.Sources), nil
}

// SecretValues returns the present values of the Secrets that a pod refers to. They must not be changed.
func (r *Reader) SecretValues(ctx context.Context, link *intent.Link) ([][]byte, *task.Problem) {
	found, problem := r.readObjects(ctx, link)
	return valuesOf(found.Secrets), problem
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

// Draft is a volume without its stamp and tokens. It is cheap, since its files share their bytes with the node's caches.
type Draft struct {
	Name string
	// Size is about what it takes to send, and so what Finish and sending cost.
	Size int
	// Finish returns the volume with its stamp and tokens, or nil if the agent's stamp says that it has it.
	Finish func(ctx context.Context, have string) (*channel.Volume, *task.Problem)
}

// Volumes returns a pod's volumes. With a problem it still returns those that can be made.
func (r *Reader) Volumes(ctx context.Context, link *intent.Link) (drafts []Draft, problem *task.Problem) {
	sources, problem := r.payloadSources(ctx, link)
	if problem != nil {
		return nil, problem
	}
	if link.Model.Security.FSGroup != nil {
		// An image's user only narrows file modes, so a registry that is down holds up nothing.
		sources.Images, _ = r.launchedImages(ctx, link)
	}
	bare, err := payload.Files(link.Model, sources)
	if err != nil {
		problem = &task.Problem{Reason: task.ReasonMountError, Message: err.Error()}
	}
	hasTokens := map[string]*podmodel.Volume{}
	for _, v := range link.Model.Volumes {
		if len(v.Tokens) > 0 {
			hasTokens[v.TaskName] = v
		}
	}
	secrets := sync.OnceValue(func() contentSet { return contentSet{}.with(valuesOf(sources.Secrets)...) })
	for _, volume := range bare {
		finish := func(ctx context.Context, have string) (*channel.Volume, *task.Problem) {
			return r.finish(ctx, link.Model, sources, volume, hasTokens[volume.Name], parseStamp(have), secrets)
		}
		drafts = append(drafts, Draft{Name: volume.Name, Size: volume.WireSize(), Finish: finish})
	}
	return drafts, problem
}

// finish is Draft.Finish. withTokens is the volume in the Model, or nil if it has no tokens.
func (r *Reader) finish(ctx context.Context, m *podmodel.Model, sources payload.Sources, volume channel.Volume, withTokens *podmodel.Volume, held stamp, secrets func() contentSet) (*channel.Volume, *task.Problem) {
	digest := volume.Digest()
	next := stamp{content: base64.RawURLEncoding.EncodeToString(r.cfg.Key.Digest("volume", digest[:])[:12])}
	if held.content == next.content && (held.refresh.IsZero() || time.Now().Before(held.refresh)) {
		return nil, nil
	}
	if withTokens != nil {
		var err error
		if sources.Tokens, next.refresh, err = r.mintTokens(ctx, sources.Pod, m.References.ServiceAccount, withTokens.Tokens); err == nil {
			volume.Files, err = payload.FilesOf(m, sources, withTokens)
		}
		if err != nil {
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

// contentSet holds hashes of contents. A file is marked secret by its content, whichever way that came into the volume.
type contentSet map[uint64]bool

var contentSeed = maphash.MakeSeed()

func (c contentSet) with(contents ...[]byte) contentSet {
	for _, content := range contents {
		c[maphash.Bytes(contentSeed, content)] = true
	}
	return c
}

func (c contentSet) has(content []byte) bool { return c[maphash.Bytes(contentSeed, content)] }

// mintTokens gets fresh tokens, which are bound to the pod and so end with it, and says when they are due again.
func (r *Reader) mintTokens(ctx context.Context, pod *corev1.Pod, account string, tokens []podmodel.Token) (map[podmodel.Token]string, time.Time, error) {
	minted := map[podmodel.Token]string{}
	now, usable := time.Now(), r.cfg.TokenRefresh
	for _, token := range tokens {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			ExpirationSeconds: &token.ExpirationSeconds,
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
		}}
		if token.Audience != "" {
			request.Spec.Audiences = []string{token.Audience}
		}
		issued, err := r.cfg.Kube.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(ctx, account, request, metav1.CreateOptions{})
		if err != nil {
			return nil, time.Time{}, err
		}
		// The API server may grant less than was asked. Its clock may differ from ours, so its expiry only shortens the life.
		life := min(time.Duration(token.ExpirationSeconds)*time.Second, max(issued.Status.ExpirationTimestamp.Sub(now), time.Minute))
		minted[token], usable = issued.Status.Token, min(usable, time.Duration(tokenLifeUsed*float64(life)))
	}
	return minted, now.Add(usable), nil
}
