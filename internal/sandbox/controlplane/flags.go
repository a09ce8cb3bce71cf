package controlplane

import "net"

const (
	loopback = "127.0.0.1"
	// Service addresses are only ever stored: nothing routes or dials them.
	serviceRange = "10.96.0.0/16"
	serviceIP    = "10.96.0.1"
	// featureGates turns on what the node supports, and this version of Kubernetes has off by default.
	featureGates = "--feature-gates=ContainerRestartRules=true"
)

func (c *ControlPlane) etcdFlags() []string {
	client, peer := "http://"+c.etcdAddress, "http://"+c.peerAddress
	return []string{
		"--data-dir=" + c.path(etcdData),
		"--listen-client-urls=" + client,
		"--advertise-client-urls=" + client,
		"--listen-peer-urls=" + peer,
		"--initial-advertise-peer-urls=" + peer,
		"--initial-cluster=default=" + peer,
		"--unsafe-no-fsync",
	}
}

func (c *ControlPlane) apiServerFlags() []string {
	_, port, _ := net.SplitHostPort(c.apiAddress)
	flags := []string{
		"--etcd-servers=http://" + c.etcdAddress,
		"--bind-address=" + loopback,
		"--secure-port=" + port,
		"--advertise-address=" + loopback,
		// Endpoints may not hold a loopback address, so exposeToTasks writes them.
		"--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=" + serviceRange,
		"--authorization-mode=Node,RBAC",
		"--allow-privileged=true",
		featureGates,
		"--client-ca-file=" + c.CAFile(),
		"--tls-cert-file=" + c.path("apiserver.crt"),
		"--tls-private-key-file=" + c.path("apiserver.key"),
		"--kubelet-client-certificate=" + c.path("kubelet-client.crt"),
		"--kubelet-client-key=" + c.path("kubelet-client.key"),
		"--kubelet-certificate-authority=" + c.CAFile(),
		"--kubelet-preferred-address-types=InternalIP",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.path("service-account.crt"),
		"--service-account-signing-key-file=" + c.path("service-account.key"),
	}
	if c.options.APIServerOnly {
		// No controller would make a namespace's default service account.
		flags = append(flags, "--disable-admission-plugins=ServiceAccount")
	}
	return append(flags, c.options.APIServerFlags...)
}

// schedulerFlags suit the controller-manager too.
func (c *ControlPlane) schedulerFlags() []string {
	return []string{
		"--kubeconfig=" + c.Kubeconfig(),
		featureGates,
		"--leader-elect=false",
		"--bind-address=" + loopback,
		"--secure-port=0",
		"--kube-api-qps=1000",
		"--kube-api-burst=2000",
	}
}

func (c *ControlPlane) controllerManagerFlags() []string {
	flags := append(c.schedulerFlags(),
		"--root-ca-file="+c.CAFile(),
		"--cluster-signing-cert-file="+c.CAFile(),
		"--cluster-signing-key-file="+c.path("ca.key"),
		"--service-account-private-key-file="+c.path("service-account.key"),
		// The default is a system folder, which it would create.
		"--flex-volume-plugin-dir="+c.path("flex-volumes"),
	)
	return append(flags, c.options.ControllerManagerFlags...)
}
