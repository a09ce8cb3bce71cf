package kubeletapi

import (
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

func TestPodsAreEncodedAsAKubeletWould(t *testing.T) {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "a", Annotations: map[string]string{"note": "<ü>"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app"}}},
	}
	for _, pods := range [][]*corev1.Pod{nil, {pod, pod}} {
		var list corev1.PodList
		for _, pod := range pods {
			list.Items = append(list.Items, *pod)
		}
		want := string(must(runtime.Encode(scheme.Codecs.LegacyCodec(corev1.SchemeGroupVersion), &list)))
		w := httptest.NewRecorder()
		PodsHandler(func() []*corev1.Pod { return pods }).ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/pods", nil))
		if kind := w.Header().Get("Content-Type"); w.Body.String() != want || kind != "application/json" {
			t.Errorf("got %s as %s, want %s", w.Body, kind, want)
		}
	}
}
