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

// readSizes keeps only the latest in sizes, so that it never holds up the connection.
func readSizes(from io.Reader, sizes chan channel.Size) {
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
}

// encodeResult gives a Status, or for protocols before version 4 the text of a failure.
func encodeResult(code int32, err error, inJSON bool) []byte {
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
	if !inJSON {
		return []byte(status.Message)
	}
	encoded, _ := json.Marshal(status)
	return encoded
}
