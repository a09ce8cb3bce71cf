// Package httperror writes the kubelet API's error responses, each in the form that its client shows to the user.
package httperror

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Write also closes the connection, so that a refused caller holds none of the server's resources.
func Write(w http.ResponseWriter, req *http.Request, code int, message string) {
	w.Header().Set("Connection", "close")
	// The server would otherwise wait for the rest of the request's body.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now())
	// For logs, the API server quotes the whole body inside a Status of its own.
	if strings.HasPrefix(req.URL.Path, "/containerLogs/") {
		http.Error(w, message, code)
		return
	}
	// Other clients need a Status: they drop the plain text of a 429 or 503, and read text with a colon as YAML.
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(metav1.Status{
		TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}, Status: metav1.StatusFailure, Code: int32(code), Message: message,
	})
}
