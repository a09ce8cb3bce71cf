package payload

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/fargate-kubelet/fargate-kubelet/internal/pod/podenv"
)

const defaultTokenSeconds = 3600

// Token is a service account token that a pod asks for. An empty audience is the API server's.
type Token struct {
	Audience          string
	ExpirationSeconds int64
}

func tokenOf(p *corev1.ServiceAccountTokenProjection) Token {
	return Token{Audience: p.Audience, ExpirationSeconds: ptr.Deref(p.ExpirationSeconds, defaultTokenSeconds)}
}

// References lists, once each, what the pod's environment and mounted volumes refer to.
func References(pod *corev1.Pod) (configMaps, secrets []string) {
	configMaps, secrets = volumeReferences(pod)
	return unique(append(configMaps, podenv.ConfigMapNames(pod)...)), unique(append(secrets, podenv.SecretNames(pod)...))
}

// volumeReferences lists, once each, the objects whose changes reach a running pod.
func volumeReferences(pod *corev1.Pod) (configMaps, secrets []string) {
	for _, v := range podVolumes(pod) {
		for _, source := range v.projection().Sources {
			if source.ConfigMap != nil {
				configMaps = append(configMaps, source.ConfigMap.Name)
			}
			if source.Secret != nil {
				secrets = append(secrets, source.Secret.Name)
			}
		}
	}
	return unique(configMaps), unique(secrets)
}

// Tokens lists, once each, the tokens in the pod's mounted volumes.
func Tokens(pod *corev1.Pod) []Token {
	return tokensIn(podVolumes(pod)...)
}

// TokenVolumes lists the tokens of each task volume that has any.
func TokenVolumes(pod *corev1.Pod) map[string][]Token {
	byVolume := map[string][]Token{}
	for _, v := range podVolumes(pod) {
		if tokens := tokensIn(v); len(tokens) > 0 {
			byVolume[v.taskName] = tokens
		}
	}
	return byVolume
}

func tokensIn(volumes ...podVolume) (tokens []Token) {
	seen := map[Token]bool{}
	for _, v := range volumes {
		for _, source := range v.projection().Sources {
			if p := source.ServiceAccountToken; p != nil && !seen[tokenOf(p)] {
				seen[tokenOf(p)] = true
				tokens = append(tokens, tokenOf(p))
			}
		}
	}
	return tokens
}
