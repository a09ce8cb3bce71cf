# A Job whose pods start at once, after its first: the node keeps two started tasks for pods like it.
# The node needs --max-spare-vcpus. Make a new Job each time with: kubectl create -f spares.yaml
apiVersion: batch/v1
kind: Job
metadata:
  generateName: quick-
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        app: quick
      annotations:
        fargate-kubelet.io/spares: "2"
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
          command: ["sh", "-c", "echo done"]
