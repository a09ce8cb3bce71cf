package main

import (
	"errors"
	"fmt"
	"math"
	"net"
	"strings"
	"time"

	"github.com/spf13/pflag"
	certificatesv1 "k8s.io/api/certificates/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// apiOptions are the settings of the kubelet API.
type apiOptions struct {
	kubeletAddress, nodeIP  string
	clientCAFile            string
	tlsCertFile, tlsKeyFile string
	certificateSigner       string
	approveCertificate      bool
	logReadRate             float64
	execOrphanTimeout       time.Duration
}

func (o *apiOptions) registerAPI(f *pflag.FlagSet) {
	f.StringVar(&o.kubeletAddress, "kubelet-address", ":10250", "host:port of the kubelet API")
	f.StringVar(&o.nodeIP, "node-ip", "", "address at which the API server reaches this replica (default: the host of --kubelet-address, else the pod's address)")
	f.StringVar(&o.clientCAFile, "client-ca-file", "", "`file` with the CA of the kubelet API's callers (default: the cluster's client CA)")
	f.StringVar(&o.tlsCertFile, "tls-cert-file", "", "`file` with the serving certificate, read again when it changes (default: request one)")
	f.StringVar(&o.tlsKeyFile, "tls-key-file", "", "`file` with the key of --tls-cert-file")
	f.StringVar(&o.certificateSigner, "certificate-signer", certificatesv1.KubeletServingSignerName, "signer of the requested serving certificate; on EKS, beta.eks.amazonaws.com/app-serving")
	f.BoolVar(&o.approveCertificate, "approve-certificate", false, "approve the node's own certificate request")
	f.Float64Var(&o.logReadRate, "log-read-rate", 8, "most GetLogEvents requests a second; AWS allows an account 10 or 25, by Region")
	f.DurationVar(&o.execOrphanTimeout, "exec-orphan-timeout", 24*time.Hour, "how long a kubectl exec may run when the API server hides whether its client lives; 0 for no limit")
}

func (o *apiOptions) completeAPI() error {
	for _, text := range []*string{&o.nodeIP, &o.clientCAFile, &o.tlsCertFile, &o.tlsKeyFile, &o.certificateSigner} {
		*text = strings.TrimSpace(*text)
	}
	domain, name, _ := strings.Cut(o.certificateSigner, "/")
	switch ip := net.ParseIP(o.nodeIP); {
	case o.nodeIP != "" && (ip == nil || ip.IsUnspecified()):
		return fmt.Errorf("--node-ip %q is not one IP address, such as 10.0.1.17", o.nodeIP)
	case math.IsNaN(o.logReadRate) || o.logReadRate < 0.1 || o.logReadRate > 1000:
		return fmt.Errorf("--log-read-rate is %v: give 0.1 to 1000 requests a second", o.logReadRate)
	case o.execOrphanTimeout < 0:
		return fmt.Errorf("--exec-orphan-timeout is %s: give a duration such as 24h, or 0 for no limit", o.execOrphanTimeout)
	case (o.tlsCertFile == "") != (o.tlsKeyFile == ""):
		return errors.New("--tls-cert-file and --tls-key-file go together: give both, or neither to have a certificate requested")
	case !strings.Contains(domain, ".") || name == "":
		return fmt.Errorf("--certificate-signer %q is not a signer's name, such as %s", o.certificateSigner, certificatesv1.KubeletServingSignerName)
	}
	return nil
}

// advertisedIP is the Node's InternalIP while this replica leads.
func (o *apiOptions) advertisedIP() net.IP {
	host, _, _ := net.SplitHostPort(o.kubeletAddress)
	for _, text := range []string{o.nodeIP, host} {
		if ip := net.ParseIP(text); ip != nil && !ip.IsUnspecified() {
			return ip
		}
	}
	if address, err := net.ResolveIPAddr("ip", host); err == nil && address.IP != nil && !address.IP.IsUnspecified() {
		return address.IP
	}
	if ip, err := utilnet.ChooseHostInterface(); err == nil {
		return ip
	}
	// With no route out, only this machine can call.
	return net.IPv4(127, 0, 0, 1)
}
