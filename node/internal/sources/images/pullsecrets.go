package images

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
	"github.com/fargate-kubelet/fargate-kubelet/node/internal/retention"
)

const (
	ensureTimeout = 30 * time.Second
	// arnLifetime is how long a secret that somebody else deleted can go unnoticed.
	arnLifetime    = time.Minute
	maxCachedARNs  = 20_000
	maxSecretBytes = 65_536
	description    = "Registry credentials for ECS, copied from an imagePullSecret. fargate-kubelet removes them once unused."
)

// nameTakenBackoff waits about 6 s in all for a deletion to free a secret's name.
var nameTakenBackoff = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Steps: 6}

var errNameTaken = errors.New("an earlier copy in Secrets Manager is still being deleted")

// PullSecretsConfig sets up PullSecrets.
type PullSecretsConfig struct {
	Secrets *infra.Secrets
	// NodeName and ClusterID, the Kubernetes cluster's, begin the name of every secret.
	NodeName, ClusterID string
	// Digest is a keyed digest, such as an HMAC, whose key is secret and the same after a restart.
	// Names are not secret, and a plain hash in one would let a password be guessed.
	Digest func(data []byte) []byte
	// InUse returns the names or ARNs that live pods need, and whether all are known.
	InUse func(context.Context) (used map[string]bool, complete bool)
	// Retention is how long a secret is kept after its last use; 0 keeps them for ever.
	Retention time.Duration
	Log       *slog.Logger
	// Clock ages the secrets; the real one by default.
	Clock clock.PassiveClock
}

// PullSecrets keeps one secret in Secrets Manager for each namespace and
// credential that pods pull with. It is safe for concurrent use.
type PullSecrets struct {
	cfg    PullSecretsConfig
	prefix string
	usage  *retention.Tracker
	// arns holds, by name, the ARNs that AWS has confirmed lately.
	arns    *cache.LRUExpireCache
	flights singleflight.Group
	// everStored stays false on a node with no pull secrets, which needs no permissions and so gets no warnings.
	everStored atomic.Bool
}

// NewPullSecrets makes no call.
func NewPullSecrets(cfg PullSecretsConfig) *PullSecrets {
	cfg.Log = cmp.Or(cfg.Log, slog.Default())
	if cfg.Clock == nil {
		cfg.Clock = clock.RealClock{}
	}
	return &PullSecrets{
		cfg:    cfg,
		prefix: "fargate-kubelet/" + cfg.NodeName + "/" + cfg.ClusterID + "/",
		usage:  retention.NewTracker(cfg.Clock),
		arns:   cache.NewLRUExpireCacheWithClock(maxCachedARNs, cfg.Clock),
	}
}

// Name returns the name of the secret that Ensure would give, or "", without calling AWS.
func (p *PullSecrets) Name(namespace, image string, pullSecrets []*corev1.Secret) string {
	name, _ := p.secretFor(namespace, image, pullSecrets)
	return name
}

// secretFor takes the best match, since ECS tries only one. ECS pulls from ECR with the execution role.
func (p *PullSecrets) secretFor(namespace, image string, pullSecrets []*corev1.Secret) (name, value string) {
	named, err := parseImage(image)
	if err != nil || ecrRegion(named) != "" {
		return "", ""
	}
	credentials := credentialsFor(named, pullSecrets)
	if len(credentials) == 0 {
		return "", ""
	}
	encoded, _ := json.Marshal(credentials[0])
	// Secrets outlive upgrades, so this input must never change. The outer hash only fixes the length.
	digest := sha256.Sum256(p.cfg.Digest(fmt.Appendf(nil, "pull-secret/v1\x00%s\x00%s", namespace, encoded)))
	return fmt.Sprintf("%s%s/%x", p.prefix, namespace, digest[:16]), string(encoded)
}

// Ensure returns the ARN to give ECS for pulling the image, or "" if it needs none.
func (p *PullSecrets) Ensure(ctx context.Context, namespace, image string, pullSecrets []*corev1.Secret) (arn string, err error) {
	name, value := p.secretFor(namespace, image, pullSecrets)
	if name == "" {
		return "", nil
	}
	if len(value) > maxSecretBytes {
		return "", fmt.Errorf("the pull secret for image %q exceeds the %d bytes that Secrets Manager holds", image, maxSecretBytes)
	}
	arn, err = shared(ctx, &p.flights, name, ensureTimeout, func(ctx context.Context) (string, error) {
		if arn, cached := p.arns.Get(name); cached && p.usage.Use(arn.(string)) {
			return arn.(string), nil
		}
		return p.store(ctx, name, value)
	})
	if err != nil {
		return "", fmt.Errorf("store the pull secret for image %q: %w", image, err)
	}
	return arn, nil
}

// Renew confirms a secret that Ensure gave, which counts as a use. A failure is left for the next Ensure to report.
func (p *PullSecrets) Renew(ctx context.Context, namespace, image string, pullSecrets []*corev1.Secret) {
	if name, value := p.secretFor(namespace, image, pullSecrets); name != "" {
		ctx, cancel := context.WithTimeout(ctx, ensureTimeout)
		defer cancel()
		_, _ = p.store(ctx, name, value)
	}
}

// store never updates a secret: its name follows from its value.
func (p *PullSecrets) store(ctx context.Context, name, value string) (string, error) {
	var forced string
	for backoff := nameTakenBackoff; ; {
		arn, deleting, err := p.cfg.Secrets.Find(ctx, name)
		if err == nil && arn == "" {
			arn, err = p.cfg.Secrets.Create(ctx, name, description, value)
		}
		switch {
		case err != nil:
			return "", err
		case arn == "":
			// Another replica was first, or a deletion has not finished.
		case !deleting && p.usage.Use(arn):
			p.arns.Add(name, arn, arnLifetime)
			p.everStored.Store(true)
			return arn, nil
		case arn != forced:
			// A secret that was deleted by hand would hold the name for a recovery window of up to 30 days.
			if err := p.cfg.Secrets.Delete(ctx, arn); err != nil {
				return "", err
			}
			forced = arn
		}
		if backoff.Steps == 0 || pause.For(ctx, backoff.Step()) != nil {
			return "", errNameTaken
		}
	}
}
