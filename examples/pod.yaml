# A pod with no controller, which runs once.
apiVersion: v1
kind: Pod
metadata:
  name: worker
  labels:
    app: worker
spec:
  restartPolicy: Never
  nodeSelector:
    type: virtual-kubelet
  tolerations:
    - key: virtual-kubelet.io/provider
      value: aws
      effect: NoSchedule
    # The task runs on while the node is away. Without these, Kubernetes evicts it.
    - key: node.kubernetes.io/unreachable
      operator: Exists
      effect: NoExecute
    - key: node.kubernetes.io/not-ready
      operator: Exists
      effect: NoExecute
  containers:
    - name: main
      image: busybox:1.37
      command: ["sleep", "3600"]
