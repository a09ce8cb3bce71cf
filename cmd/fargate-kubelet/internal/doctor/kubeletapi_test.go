package doctor

import (
	"strings"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestTheNewestWaitingRequestIsExplained(t *testing.T) {
	type requests = []certificatesv1.CertificateSigningRequest
	filed := func(at int64, certificate string, conditions ...certificatesv1.RequestConditionType) (r certificatesv1.CertificateSigningRequest) {
		r.CreationTimestamp, r.Status.Certificate = metav1.Unix(at, 0), []byte(certificate)
		for _, kind := range conditions {
			r.Status.Conditions = append(r.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{Type: kind})
		}
		return r
	}
	for want, given := range map[string]requests{
		"no request":     {filed(1, "issued", "Approved")},
		"not approved":   {filed(2, ""), filed(1, "", "Denied"), filed(3, "issued", "Approved")},
		"is Denied":      {filed(1, ""), filed(2, "", "Denied")},
		"is Failed":      {filed(1, "", "Approved", "Failed")},
		"has not signed": {filed(1, "", "Approved")},
	} {
		if got := judgeRequests(given); got.level != levelFail || got.fix == "" || !strings.Contains(got.text, want) {
			t.Errorf("got %+v, want a failure with %q and a fix", got, want)
		}
	}
}
