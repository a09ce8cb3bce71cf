package images

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func failsWith(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want an error with %q", err, text)
	}
}

func dockerConfig(text string) *corev1.Secret {
	return &corev1.Secret{Type: corev1.SecretTypeDockerConfigJson, Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte(text)}}
}

func login(key, password string) []*corev1.Secret {
	return []*corev1.Secret{dockerConfig(fmt.Sprintf(`{"auths":{%q:{"username":"robot","password":%q}}}`, key, password))}
}

func TestKeysMatchAsOnAKubelet(t *testing.T) {
	for _, c := range []struct {
		key, image string
		want       bool
	}{
		{"https://index.docker.io/v1/", "busybox", true},
		{"docker.io", "team/app:1", true},
		{"registry-1.docker.io", "index.docker.io/team/app", true},
		{"docker.io/library", "busybox", true},
		{"docker.io", "example.com/app", false},
		{"http://Example.com/v2/", "example.com/app", true},
		{"example.com", "example.com:5000/app", false},
		{"example.com:5000", "example.com:5000/app", true},
		{"example.com:5000", "example.com/app", false},
		{"example.com", "example.com.example.org/app", false},
		{"*.example.com", "eu.example.com/app", true},
		{"*.example.com", "a.eu.example.com/app", false},
		{"*.example.com", "example.com/app", false},
		{"eu-*.example.*", "eu-1.example.org/app", true},
		{"example.com/team", "example.com/team/app", true},
		{"example.com/v2/team/", "example.com/team/app", true},
		{"example.com/team", "example.com/other/app", false},
		{"", "busybox", false},
		{"[", "busybox", false},
	} {
		if got := len(credentialsFor(must(parseImage(c.image)), login(c.key, "p"))) == 1; got != c.want {
			t.Errorf("key %q, image %q: got %v", c.key, c.image, got)
		}
	}
}

func TestCredentialFormsAndOrder(t *testing.T) {
	auth := base64.StdEncoding.EncodeToString([]byte("robot:with:colon"))
	legacy := &corev1.Secret{Type: corev1.SecretTypeDockercfg, Data: map[string][]byte{
		corev1.DockerConfigKey: []byte(`{"eu.example.com":{"username":"other","password":"other","auth":"` + auth + `"}}`),
	}}
	secrets := []*corev1.Secret{
		nil, dockerConfig("{"), login("*.example.com", "glob")[0], legacy,
		dockerConfig("\ufeff" + `{"auths":{"eu.example.com":{"auth":"` + strings.TrimRight(auth, "=") + `"},"*.*.com":{}}}`),
		login("eu.example.com", "later")[0], login("eu.example.com/team", "path")[0],
	}
	equal(t, credentialsFor(must(parseImage("eu.example.com/team/app")), secrets),
		[]credential{{"robot", "path"}, {"robot", "with:colon"}, {"robot", "later"}, {"robot", "glob"}})
}

func TestCheckSecret(t *testing.T) {
	equal(t, CheckSecret(login("example.com", "p")[0]), nil)
	failsWith(t, CheckSecret(&corev1.Secret{Type: corev1.SecretTypeOpaque}), "has type Opaque")
	failsWith(t, CheckSecret(dockerConfig("hunter2")), "not a Docker configuration")
	failsWith(t, CheckSecret(dockerConfig(`{"auths":{"example.com":{"auth":"?"}}}`)), "no username and password")
}

func TestECRRegion(t *testing.T) {
	for host, want := range map[string]string{
		"111122223333.dkr.ecr.eu-west-1.amazonaws.com":             "eu-west-1",
		"111122223333.dkr.ecr-fips.us-gov-west-1.amazonaws.com":    "us-gov-west-1",
		"111122223333.dkr.ecr.cn-north-1.amazonaws.com.cn":         "cn-north-1",
		"111122223333.dkr-ecr.us-west-2.on.aws":                    "us-west-2",
		"111122223333.dkr.ecr.eu-west-1.amazonaws.com.example.com": "",
		"public.ecr.aws": "",
	} {
		equal(t, ecrRegion(must(parseImage(host+"/app"))), want)
	}
}

func TestMirrors(t *testing.T) {
	mirrors := map[string]string{"*": "http://all.example:81", "quay.io": "https://one.example/v2/quay/"}
	equal(t, CheckMirrors(mirrors), nil)
	digest := "@sha256:" + strings.Repeat("a", 64)
	for image, want := range map[string]string{
		"busybox":                "all.example:81/index.docker.io/library/busybox:latest",
		"example.com:5000/app:1": "all.example:81/example.com:5000/app:1",
		"quay.io/a/b:1" + digest: "one.example/quay/a/b" + digest,
	} {
		ref, plainHTTP, err := locate(must(parseImage(image)), mirrors)
		equal(t, must(ref, err).Name(), want)
		equal(t, plainHTTP, strings.HasPrefix(want, "all."))
	}
	failsWith(t, CheckMirrors(map[string]string{"*": "mirror.example"}), "give a URL")
	failsWith(t, CheckMirrors(map[string]string{"*.io": "https://mirror.example"}), "name a host")
}

func TestOnlyTheFirstLoginsAreTried(t *testing.T) {
	var secrets []*corev1.Secret
	for i := range 100 {
		secrets = append(secrets, login("example.com", fmt.Sprint(i))...)
	}
	image, _ := parseImage("example.com/app")
	if got := credentialsFor(image, secrets); len(got) != maxCredentials || got[0].Password != "0" {
		t.Errorf("got %v", got)
	}
}
