package images

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
)

const (
	dockerHub = "docker.io"
	// maxCredentials bounds the logins that are tried at a registry for one image.
	maxCredentials = 32
)

var ecrHost = regexp.MustCompile(`^\d{12}\.dkr[.-]ecr(?:-fips)?\.([a-z0-9][a-z0-9-]*)\.` +
	`(?:amazonaws\.com(?:\.cn)?|amazonaws\.eu|on\.aws|on\.amazonwebservices\.com\.cn|sc2s\.sgov\.gov|c2s\.ic\.gov|cloud\.adc-e\.uk|csp\.hci\.ic\.gov)$`)

// A credential's JSON is what ECS expects to find in Secrets Manager.
type credential struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

type dockerEntry struct{ Username, Password, Auth string }

func parseImage(image string) (reference.Named, error) {
	named, err := reference.ParseDockerRef(image)
	if err != nil {
		return nil, fmt.Errorf("image %q: %w", image, err)
	}
	return named, nil
}

// ecrRegion is "" for an image that is not in a private ECR registry.
func ecrRegion(image reference.Named) string {
	if match := ecrHost.FindStringSubmatch(canonicalHost(reference.Domain(image))); match != nil {
		return match[1]
	}
	return ""
}

func canonicalHost(host string) string {
	host = strings.ToLower(host)
	if host == "index.docker.io" || host == "registry-1.docker.io" {
		return dockerHub
	}
	return host
}

// credentialsFor returns those that match, in the order in which a kubelet tries them: by
// key in reverse, so that longer paths come first and globs last, and then by Secret.
func credentialsFor(image reference.Named, secrets []*corev1.Secret) []credential {
	type match struct {
		key, spelling string
		secret        int
		credential
	}
	var matches []match
	for i, secret := range secrets {
		entries, _ := dockerEntries(secret)
		for spelling, entry := range entries {
			host, prefix := splitKey(spelling)
			if !hostMatches(host, canonicalHost(reference.Domain(image))) || !strings.HasPrefix(reference.Path(image), prefix) {
				continue
			}
			if login, ok := entry.credential(); ok {
				matches = append(matches, match{host + "/" + prefix, spelling, i, login})
			}
		}
	}
	slices.SortFunc(matches, func(a, b match) int {
		return cmp.Or(cmp.Compare(b.key, a.key), cmp.Compare(a.secret, b.secret), cmp.Compare(a.spelling, b.spelling))
	})
	var found []credential
	for _, m := range matches {
		if len(found) < maxCredentials && !slices.Contains(found, m.credential) {
			found = append(found, m.credential)
		}
	}
	return found
}

// CheckSecret says why a pull secret will be passed over, for a warning.
func CheckSecret(secret *corev1.Secret) error {
	entries, err := dockerEntries(secret)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if _, ok := entry.credential(); ok {
			return nil
		}
	}
	return fmt.Errorf("pull secret %q holds no username and password", secret.Name)
}

func dockerEntries(secret *corev1.Secret) (map[string]dockerEntry, error) {
	if secret == nil {
		return nil, nil
	}
	var config struct{ Auths map[string]dockerEntry }
	var key string
	var into any
	switch secret.Type {
	case corev1.SecretTypeDockerConfigJson:
		key, into = corev1.DockerConfigJsonKey, &config
	case corev1.SecretTypeDockercfg:
		key, into = corev1.DockerConfigKey, &config.Auths
	default:
		return nil, fmt.Errorf("pull secret %q has type %s: give it type %s", secret.Name, secret.Type, corev1.SecretTypeDockerConfigJson)
	}
	// The decoder's own error can quote the Secret.
	if json.Unmarshal(bytes.TrimPrefix(secret.Data[key], []byte("\ufeff")), into) != nil {
		return nil, fmt.Errorf("pull secret %q: %s is not a Docker configuration in JSON", secret.Name, key)
	}
	return config.Auths, nil
}

// credential prefers the auth field, as the kubelet does.
func (e dockerEntry) credential() (credential, bool) {
	if e.Auth == "" {
		return credential{e.Username, e.Password}, e.Username != "" || e.Password != ""
	}
	decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(e.Auth), "="))
	username, password, ok := strings.Cut(string(decoded), ":")
	return credential{username, password}, err == nil && ok && (username != "" || password != "")
}

// splitKey reads a key such as https://index.docker.io/v1/ or *.example.com:5000/team.
func splitKey(key string) (host, pathPrefix string) {
	key = strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(key), "https://"), "http://")
	host, pathPrefix, _ = strings.Cut(key, "/")
	if strings.HasPrefix(pathPrefix, "v1/") || strings.HasPrefix(pathPrefix, "v2/") {
		pathPrefix = pathPrefix[len("v1/"):]
	}
	return canonicalHost(host), pathPrefix
}

// hostMatches wants equal ports, and lets a glob stand for one label only.
func hostMatches(pattern, host string) bool {
	patterns, patternPort := splitHost(pattern)
	labels, port := splitHost(host)
	return patternPort == port && slices.EqualFunc(patterns, labels, func(pattern, label string) bool {
		matched, _ := path.Match(pattern, label)
		return matched
	})
}

func splitHost(address string) (labels []string, port string) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		host = address
	}
	return strings.Split(host, "."), port
}
