package syncer

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestDeleteNamesTheUIDAndReturnsWhatIsLeft(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method != http.MethodDelete || r.URL.Path != "/api/v1/namespaces/ns/pods/pod" || !strings.Contains(string(body), "the-uid") {
			t.Errorf("got %s %s with %q", r.Method, r.URL.Path, body)
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"apiVersion":"v1","kind":"Pod","metadata":{"finalizers":["example.com/hold"],"managedFields":[{}]}}`)
	}))
	defer server.Close()
	api := apiServer{kube: kubernetes.NewForConfigOrDie(&rest.Config{Host: server.URL})}
	left, err := api.Delete(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "pod", UID: "the-uid"}})
	if err != nil || len(left.Finalizers) != 1 || left.ManagedFields != nil {
		t.Errorf("got %v and error %v", left, err)
	}
}
