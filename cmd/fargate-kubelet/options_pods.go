package main

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fargate-kubelet/fargate-kubelet/internal/launcher/channel"
	podmodel "github.com/fargate-kubelet/fargate-kubelet/internal/pod"
)

const ownNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

// podOptions are the settings of what pods get and may ask for.
type podOptions struct {
	launcherImage   string
	launcherPort    uint16
	namespace       string
	registryMirrors map[string]string
	tokenRefresh    time.Duration
	taskAPIServer   string

	allowedTaskRoles, allowedSecurityGroups []string
}

func (o *podOptions) registerPods(f *pflag.FlagSet) {
	f.StringVar(&o.launcherImage, "launcher-image", "", "image of fargate-launcher; with it pods get Secrets, volumes, probes and hooks")
	f.Uint16Var(&o.launcherPort, "launcher-port", channel.DefaultPort, "port on which the launcher in each task listens for the node")
	f.StringVar(&o.namespace, "namespace", "", "namespace of the Secret with the node's key (default: the pod's own, else kube-system)")
	f.StringToStringVar(&o.registryMirrors, "registry-mirror", nil, "`HOST=URL` at which the node reads a registry's images; HOST may be *")
	f.DurationVar(&o.tokenRefresh, "token-refresh-interval", 24*time.Hour, "longest that a service account token stays in a pod")
	f.StringVar(&o.taskAPIServer, "task-api-server", "", "URL or host:port at which tasks reach the API server (default: the node's own)")
	f.StringSliceVar(&o.allowedTaskRoles, "allowed-task-roles", nil, "IAM roles that pods and ServiceAccounts may name, each ARN or NAMESPACE=ARN")
	f.StringSliceVar(&o.allowedSecurityGroups, "allowed-security-groups", nil, "security groups that pods may name, each ID or NAMESPACE=ID")
}

func (o *podOptions) completePods() error {
	o.launcherImage, o.taskAPIServer = strings.TrimSpace(o.launcherImage), strings.TrimSpace(o.taskAPIServer)
	own, _ := os.ReadFile(ownNamespaceFile)
	o.namespace = cmp.Or(strings.TrimSpace(o.namespace), strings.TrimSpace(string(own)), metav1.NamespaceSystem)

	if _, err := reference.ParseNormalizedNamed(o.launcherImage); o.launcherImage != "" && err != nil {
		return fmt.Errorf("--launcher-image %q is not an image's name: %w", o.launcherImage, err)
	}
	switch host, _ := splitAPIServer(o.taskAPIServer); {
	case o.taskAPIServer != "" && host == "":
		return fmt.Errorf("--task-api-server %q is not a URL or host:port", o.taskAPIServer)
	case o.launcherPort == 0:
		return fmt.Errorf("--launcher-port is 0: give a port, such as %d", channel.DefaultPort)
	case len(validation.IsDNS1123Label(o.namespace)) > 0:
		return fmt.Errorf("--namespace %q is not a namespace's name", o.namespace)
	case o.tokenRefresh < time.Second:
		return fmt.Errorf("--token-refresh-interval is %s: give at least 1s", o.tokenRefresh)
	}
	for host, address := range o.registryMirrors {
		if mirror, err := url.Parse(address); err != nil || host == "" || mirror.Host == "" || (mirror.Scheme != "https" && mirror.Scheme != "http") {
			return fmt.Errorf("--registry-mirror has %q for %q: give HOST=https://MIRROR", address, host)
		}
	}
	if err := checkAllowed("allowed-task-roles", "a role's ARN", o.allowedTaskRoles, rolePattern.MatchString); err != nil {
		return err
	}
	return checkAllowed("allowed-security-groups", "a security group's ID", o.allowedSecurityGroups,
		func(id string) bool { return strings.HasPrefix(strings.ToLower(id), "sg-") })
}

func checkAllowed(flag, what string, entries []string, valid func(string) bool) error {
	for _, entry := range entries {
		namespace, value, limited := podmodel.SplitAllowed(entry)
		if !valid(value) || (limited && len(validation.IsDNS1123Label(namespace)) > 0) {
			return fmt.Errorf("--%s has %q: give %s, with NAMESPACE= before it to limit it to one namespace", flag, entry, what)
		}
	}
	return nil
}

// splitAPIServer takes a URL or host:port. The host is empty if it is neither.
func splitAPIServer(address string) (host, port string) {
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	parsed, err := url.Parse(address)
	if err != nil {
		return "", ""
	}
	return parsed.Hostname(), cmp.Or(parsed.Port(), "443")
}
