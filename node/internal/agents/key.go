package agents

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/fargate-kubelet/fargate-kubelet/infra"
	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	"github.com/fargate-kubelet/fargate-kubelet/internal/pause"
)

// Running tasks accept only this key, so the Secret's name and entry must never change.
const (
	keySecretPrefix = "fargate-kubelet-key-"
	keyEntry        = "ed25519-seed-v1"
	keyRetryGap     = time.Second
)

// LoadKey returns the key by which agents recognise the node, and makes one if there is none.
func LoadKey(ctx context.Context, kube kubernetes.Interface, namespace, nodeName string, log *slog.Logger) (*channel.NodeKey, error) {
	name := keySecretPrefix + nodeName
	for {
		secret, err := getOrCreateKey(ctx, kube.CoreV1().Secrets(namespace), name)
		switch {
		case err == nil:
			key, err := channel.NewNodeKey(secret.Data[keyEntry])
			if err != nil {
				return nil, fmt.Errorf("entry %s of Secret %s/%s is damaged: %w: restore it, or drain the node and delete it", keyEntry, namespace, name, err)
			}
			return key, nil
		case infra.Permanent(err):
			return nil, fmt.Errorf("cannot keep the node's key in Secret %s/%s: %w: check --namespace and its RBAC", namespace, name, err)
		}
		log.Warn("cannot read the node's key; trying again", "error", err)
		if err := pause.For(ctx, keyRetryGap); err != nil {
			return nil, err
		}
	}
}

func getOrCreateKey(ctx context.Context, secrets coreclient.SecretInterface, name string) (*corev1.Secret, error) {
	secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
	if !apierrors.IsNotFound(err) {
		return secret, err
	}
	seed := make([]byte, ed25519.SeedSize)
	_, _ = rand.Read(seed)
	return secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"app.kubernetes.io/managed-by": "fargate-kubelet"}},
		Immutable:  new(true),
		Data:       map[string][]byte{keyEntry: seed},
	}, metav1.CreateOptions{})
}
