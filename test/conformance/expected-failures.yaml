# The specs that fail because Fargate or a virtual node cannot do what they ask.
# A fault of this project's is fixed, never listed. `go run ./test/conformance -list` prints the names.

- cause: "hostPath: a task has no access to a host."
  specs:
    - "[sig-node] KubeletManagedEtcHosts should test kubelet managed /etc/hosts file [NodeConformance] [Conformance]"
    - "[sig-storage] HostPath should give a volume the correct mode [LinuxOnly] [NodeConformance]"
    - "[sig-storage] HostPath should support r/w [NodeConformance]"
    - "[sig-storage] HostPath should support subPath [NodeConformance]"

- cause: "hostNetwork: a task has no access to a host."
  specs:
    - "[sig-network] Networking Granular Checks: Pods should function for node-pod communication: http [LinuxOnly] [NodeConformance] [Conformance]"
    - "[sig-network] Networking Granular Checks: Pods should function for node-pod communication: udp [LinuxOnly] [NodeConformance] [Conformance]"
    - "[sig-node] Kubelet with pods in a privileged namespace when scheduling an agnhost Pod with hostAliases and hostNetwork should write entries to /etc/hosts when hostNetwork is enabled [NodeConformance]"

- cause: Fargate runs no privileged container.
  specs:
    - "[sig-node] PrivilegedPod [NodeConformance] should enable privileged commands [LinuxOnly]"
    - "[sig-node] Security Context When creating a pod with privileged should run the container as privileged when true [LinuxOnly] [Feature:HostAccess]"

- cause: ECS cannot add a container to a running task, so ephemeral containers do not start.
  specs:
    - "[sig-node] Ephemeral Containers [NodeConformance] should update the ephemeral containers in an existing pod [Conformance]"
    - "[sig-node] Ephemeral Containers [NodeConformance] will start an ephemeral container in an existing pod [Conformance]"

- cause: The spec expects the pod's name as the kernel's host name, which Fargate chooses.
  specs:
    - "[sig-network] Networking Granular Checks: Pods should function for intra-pod communication: http [NodeConformance] [Conformance]"
    - "[sig-network] Networking Granular Checks: Pods should function for intra-pod communication: udp [NodeConformance] [Conformance]"

- cause: "An unsafe sysctl is admitted, where a kubelet refuses it: a task has a kernel of its own, and Fargate allows it."
  specs:
    - "[sig-node] Sysctls [LinuxOnly] [NodeConformance] should not launch unsafe, but not explicitly enabled sysctls on the node [MinimumKubeletVersion:1.21]"

- cause: A task cannot have a user namespace, so hostUsers false makes none, and no metric counts them.
  specs:
    - "[sig-node] Security Context When creating a pod with HostUsers metrics should report count of started and failed user namespaced pods [LinuxOnly] [Feature:UserNamespacesSupport] [FeatureGate:UserNamespacesSupport] [Beta]"
    - "[sig-node] Security Context When creating a pod with HostUsers must create the user namespace if set to false [LinuxOnly] [Feature:UserNamespacesSupport] [FeatureGate:UserNamespacesSupport] [Beta]"

- cause: The spec calls the Service's ClusterIP as a number. A task cannot have iptables rules, so it reaches a Service only by name.
  specs:
    - "[sig-network] Services should be able to change the type from ExternalName to ClusterIP [Conformance]"
    - "[sig-network] Services should be able to switch session affinity for service with type clusterIP [LinuxOnly] [Conformance]"
    - "[sig-network] Services should have session affinity work for service with type clusterIP [LinuxOnly] [Conformance]"
    - "[sig-network] Services should serve a basic endpoint from pods [Conformance]"
    - "[sig-network] Services should serve endpoints on same port and different protocols [Conformance]"
    - "[sig-network] Services should serve multiport endpoints from pods [Conformance]"

- cause: The spec calls the Service's ClusterIP as a number, and then a NodePort at the Node's address, where no kube-proxy runs.
  specs:
    - "[sig-network] Services should be able to change the type from ExternalName to NodePort [Conformance]"
    - "[sig-network] Services should be able to create a functioning NodePort service [Conformance]"
    - "[sig-network] Services should be able to switch session affinity for NodePort service [LinuxOnly] [Conformance]"
    - "[sig-network] Services should have session affinity work for NodePort service [LinuxOnly] [Conformance]"

- cause: The spec's last step wants a Service's name to give the ClusterIP. A task cannot reach that address, so it is never the answer.
  specs:
    - "[sig-network] DNS should provide DNS for ExternalName services [Conformance]"
