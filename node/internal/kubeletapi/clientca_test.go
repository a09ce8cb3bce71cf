package kubeletapi

import (
	"encoding/json"
	"encoding/pem"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
)

func (a authority) pem() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.cert.Raw})
}

// expectAdmin waits until an administrator with a certificate from the authority gets the status.
func (c cluster) expectAdmin(t *testing.T, ca authority, address string, want int) {
	t.Helper()
	var credentials rest.Config
	credentials.CertData, credentials.KeyData = ca.issue("admin", "system:masters")
	eventually(t, http.StatusText(want), func() bool { return status(t, c.caller(&credentials), "GET", "https://"+address+"/pods") == want })
}

func (c cluster) testClientCAFile(t *testing.T) {
	first, second, cfg := newAuthority(), newAuthority(), c.config("ca-file")
	cfg.ClientCAFile = filepath.Join(t.TempDir(), "ca")
	if _, err := New(cfg); err == nil {
		t.Error("a missing file was accepted")
	}
	repoint(t, cfg.ClientCAFile, first.pem())
	address := serve(t, must(New(cfg)))
	c.expectAdmin(t, first, address, http.StatusServiceUnavailable)
	repoint(t, cfg.ClientCAFile, second.pem())
	c.expectAdmin(t, second, address, http.StatusServiceUnavailable)
	c.expectAdmin(t, first, address, http.StatusUnauthorized)
}

// The node starts with no permissions, and then gets the least that it needs.
func (c cluster) testPublishedCA(t *testing.T) {
	const user = "follower"
	var log logged
	cfg, added := c.config(user), newAuthority()
	cfg.Kube, cfg.Log = c.certified(t, user), slog.New(slog.NewTextHandler(&log, nil))
	address := serve(t, must(New(cfg)))
	eventually(t, "a warning", func() bool { return log.has("cannot read the CA") })

	meta, rbac := metav1.ObjectMeta{Name: user}, c.Client().RbacV1()
	must(rbac.ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get"}, ResourceNames: []string{clusterCAConfigMap}},
		{APIGroups: []string{"authorization.k8s.io"}, Resources: []string{"subjectaccessreviews"}, Verbs: []string{"create"}},
	}}, metav1.CreateOptions{}))
	must(rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: user}, Subjects: []rbacv1.Subject{{Kind: "User", Name: user}},
	}, metav1.CreateOptions{}))
	admin := c.caller(c.RESTConfig())
	eventually(t, "the cluster's CA", func() bool {
		return status(t, admin, "GET", "https://"+address+"/pods") == http.StatusServiceUnavailable
	})
	c.expectAdmin(t, added, address, http.StatusUnauthorized)

	configMaps := c.Client().CoreV1().ConfigMaps(metav1.NamespaceSystem)
	if err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		published := must(configMaps.Get(t.Context(), clusterCAConfigMap, metav1.GetOptions{}))
		published.Data[clusterCAKey] += string(added.pem())
		_, err := configMaps.Update(t.Context(), published, metav1.UpdateOptions{})
		return err
	}); err != nil {
		t.Fatal(err)
	}
	c.expectAdmin(t, added, address, http.StatusServiceUnavailable)
}

func TestTheKubeconfigsCAStandsInWhileNoneIsPublished(t *testing.T) {
	t.Parallel()
	var published atomic.Bool
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var configMap corev1.ConfigMap
		if published.Load() {
			configMap.Data = map[string]string{clusterCAKey: string(newAuthority().pem())}
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(configMap)
	}))
	t.Cleanup(api.Close)
	own, cfg := newAuthority(), Config{Kube: &rest.Config{}, Log: slog.New(slog.DiscardHandler)}
	cfg.Kube.CAData = own.pem()
	ca := must(newClientCA(cfg, must(kubernetes.NewForConfig(&rest.Config{Host: api.URL}))))
	go ca.run(t.Context())
	trusted := func() bool {
		options, ok := ca.VerifyOptions()
		if !ok {
			return false
		}
		_, err := own.cert.Verify(options)
		return err == nil
	}
	eventually(t, "the kubeconfig's CA to be trusted", trusted)
	published.Store(true)
	eventually(t, "that trust to end", func() bool { return !trusted() })
	published.Store(false)
	eventually(t, "the withdrawn CA to give way", trusted)
}
