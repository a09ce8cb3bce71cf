# A Service in front of the pods of deployment.yaml, and a Job that calls it by name.
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector:
    app: nginx
  ports:
    - port: 8080
      targetPort: 80
---
apiVersion: batch/v1
kind: Job
metadata:
  name: visitor
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        app: visitor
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
          image: busybox:1.36
          # A Service has no endpoints for a moment after it is made.
          command: [sh, -c, 'for try in 1 2 3 4 5 6 7 8 9; do wget -qO- http://web:8080 && exit; sleep $try; done; exit 1']
          resources:
            limits:
              cpu: 250m
              memory: 512Mi
