apiVersion: tekton.dev/v1
kind: TaskRun
metadata: {name: fails}
spec:
  podTemplate:
    tolerations: [{key: virtual-kubelet.io/provider, operator: Exists}]
  taskSpec:
    steps:
    - {name: pass, image: apps.invalid/shell, script: "true"}
    - {name: fail, image: apps.invalid/shell, script: "exit 3"}
    - {name: skip, image: apps.invalid/shell, script: "true"}
---
apiVersion: tekton.dev/v1
kind: TaskRun
metadata: {name: mistyped}
spec:
  podTemplate:
    tolerations: [{key: virtual-kubelet.io/provider, operator: Exists}]
  taskSpec:
    steps:
    - {name: first, image: apps.invalid/shell, script: "true"}
    - {name: second, image: apps.invalid/shel, script: "true"}
