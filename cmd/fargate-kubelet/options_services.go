package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

// maxClusterDomain leaves room in a name for SERVICE.NAMESPACE.svc. with both labels at their longest.
const maxClusterDomain = validation.DNS1123SubdomainMaxLength - 2*(validation.DNS1123LabelMaxLength+1) - len("svc.")

// serviceOptions are shared by run and explain.
type serviceOptions struct {
	enabled bool
	domain  string
}

func (o *serviceOptions) register(f *pflag.FlagSet) {
	f.BoolVar(&o.enabled, "services", true, "let wrapped pods reach Services by name")
	f.StringVar(&o.domain, "cluster-domain", podmodel.DefaultClusterDomain, "the cluster's DNS domain, as its kubelets have it")
}

// clusterDomain returns the domain in lower case with no final dot, or "" with Services off.
func (o *serviceOptions) clusterDomain() (string, error) {
	domain := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(o.domain)), ".")
	for label := range strings.SplitSeq(domain, ".") {
		if len(validation.IsDNS1123Label(label)) > 0 || len(domain) > maxClusterDomain {
			return "", fmt.Errorf("--cluster-domain %.300q is not a domain of at most %d characters, such as cluster.local; to turn Services off, give --services=false", o.domain, maxClusterDomain)
		}
	}
	if !o.enabled {
		return "", nil
	}
	return domain, nil
}
