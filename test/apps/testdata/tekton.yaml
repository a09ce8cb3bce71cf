# Each step adds to a trail, which the last makes the result. All the containers
# start together, so only Tekton's entrypoint puts them in order.
apiVersion: tekton.dev/v1
kind: TaskRun
metadata: {name: succeeds}
spec:
  params: [{name: greeting, value: hello}]
  workspaces: [{name: work, emptyDir: {}}]
  podTemplate:
    tolerations: [{key: virtual-kubelet.io/provider, operator: Exists}]
  taskSpec:
    params: [{name: greeting, type: string}]
    workspaces: [{name: work}]
    results: [{name: trail, type: string}]
    sidecars:
    - name: server
      image: apps.invalid/shell
      script: |
        sleep 2
        printf served > $(workspaces.work.path)/index.html
        exec httpd -f -p 8080 -h $(workspaces.work.path)
      readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1, failureThreshold: 90}
    steps:
    # This tries once, so it relies on the sidecar's probe.
    - name: fetch
      image: apps.invalid/shell
      script: |
        page=$(wget -q -O - http://127.0.0.1:8080)
        sleep 1
        umask 0
        printf 'fetch:%s' "$page" >> $(workspaces.work.path)/trail
    - name: greet
      image: apps.invalid/shell
      securityContext: {runAsUser: 1000}
      command: [sh, -c]
      args: ["printf ' greet:%s' $(params.greeting) >> $(workspaces.work.path)/trail"]
    - name: report
      image: apps.invalid/shell
      securityContext: {readOnlyRootFilesystem: true}
      script: |
        printf ' report' >> $(workspaces.work.path)/trail
        tee $(results.trail.path) < $(workspaces.work.path)/trail
