package streams

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
)

// maxSizeMessage bounds what is read for one resize.
const maxSizeMessage = 4 << 10

// readSizes keeps only the latest size, so that it never holds up the connection.
func readSizes(from io.Reader) <-chan channel.Size {
	sizes := make(chan channel.Size, 1)
	go func() {
		defer discard(from)
		defer close(sizes)
		limited := &io.LimitedReader{R: from}
		for decoder := json.NewDecoder(limited); ; {
			var size channel.Size
			if limited.N = maxSizeMessage; decoder.Decode(&size) != nil {
				return
			}
			select {
			case <-sizes:
			default:
			}
			sizes <- size
		}
	}()
	return sizes
}

// writeResult sends a Status, or for protocols before version 4 the text of a failure.
func writeResult(to io.Writer, code int32, err error, inJSON bool) {
	status := metav1.Status{Status: metav1.StatusSuccess}
	switch {
	case err != nil:
		status = metav1.Status{Status: metav1.StatusFailure, Reason: metav1.StatusReasonInternalError, Code: http.StatusInternalServerError, Message: err.Error()}
	case code != 0:
		status = metav1.Status{
			Status: metav1.StatusFailure, Reason: remotecommand.NonZeroExitCodeReason,
			Message: fmt.Sprintf("command terminated with non-zero exit code: %d", code),
			Details: &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: remotecommand.ExitCodeCauseType, Message: strconv.Itoa(int(code))}}},
		}
	}
	if inJSON {
		encoded, _ := json.Marshal(status)
		_, _ = to.Write(encoded)
	} else if status.Message != "" {
		_, _ = io.WriteString(to, status.Message)
	}
}
