# A Job that prints its own address, taken from its environment. Fargate sells no
# task of 1 CPU and 32 MiB, so it gets the smallest that fits.
apiVersion: batch/v1
kind: Job
metadata:
  name: pod-ip-in-env
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        app: pod-ip-in-env
    spec:
      restartPolicy: Never
      nodeSelector:
        type: virtual-kubelet
        kubernetes.io/role: agent
        beta.kubernetes.io/os: linux
      tolerations:
        - key: virtual-kubelet.io/provider
          operator: Exists
        # The task runs on while the node is away. Without these, Kubernetes evicts it.
        - key: node.kubernetes.io/unreachable
          operator: Exists
          effect: NoExecute
        - key: node.kubernetes.io/not-ready
          operator: Exists
          effect: NoExecute
      containers:
        - name: main
          image: busybox:1.36
          command: [sh, -c, 'echo "$SELF at $ADDRESS, url $0"', '$(URL)']
          resources:
            requests: {cpu: "1", memory: 32Mi}
            limits: {cpu: "1", memory: 32Mi}
          env:
            - name: SELF
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: URL
              value: http://$(ADDRESS):8012
