// Package reply refuses a call to the kubelet API in the form whose words reach the caller.
package reply

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Refuse also ends the connection, so that a refused caller holds nothing.
func Refuse(w http.ResponseWriter, req *http.Request, code int, message string) {
	w.Header().Set("Connection", "close")
	// The server would otherwise wait for the rest of a body.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now())
	// The API server quotes a log's refusal whole, inside a Status of its own.
	if strings.HasPrefix(req.URL.Path, "/containerLogs/") {
		http.Error(w, message, code)
		return
	}
	// Other clients drop the plain text of a 429 or 503, or read one with a colon as YAML.
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(metav1.Status{
		TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}, Status: metav1.StatusFailure, Code: int32(code), Message: message,
	})
}
