# A Job that succeeds.
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        app: hello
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
          command: ["sh", "-c", "sleep 1; exit 0"]
