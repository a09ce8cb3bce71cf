version: "2"

run:
  build-tags:
    - apps
    - chaos
    - compat
    - stack
    - top

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - misspell
    - unconvert
  settings:
    depguard:
      # Imports run one way: cmd -> node, events -> syncer -> infra -> internal.
      rules:
        node:
          files:
            - "${base-path}/node/**"
          deny:
            - pkg: github.com/fargate-kubelet/fargate-kubelet/cmd
              desc: &node cmd wires node and events together, and neither knows the other
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/events, desc: *node}
        events:
          files:
            - "${base-path}/events/**"
          deny:
            - pkg: github.com/fargate-kubelet/fargate-kubelet/cmd
              desc: &events cmd wires node and events together, and neither knows the other
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/node, desc: *events}
        syncer:
          files:
            - "${base-path}/syncer/**"
          deny:
            - pkg: github.com/fargate-kubelet/fargate-kubelet/cmd
              desc: &syncer node and events call the syncer, which reaches them only through interfaces
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/node, desc: *syncer}
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/events, desc: *syncer}
        infra:
          files:
            - "${base-path}/infra/**"
          deny:
            - pkg: github.com/fargate-kubelet/fargate-kubelet/cmd
              desc: &infra the clients of AWS and Kubernetes know nothing of their callers
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/node, desc: *infra}
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/events, desc: *infra}
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/syncer, desc: *infra}
        internal:
          files:
            - "${base-path}/internal/**"
          deny:
            - pkg: github.com/fargate-kubelet/fargate-kubelet/cmd
              desc: &internal internal is the lowest layer, which every other may import
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/node, desc: *internal}
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/events, desc: *internal}
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/syncer, desc: *internal}
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/infra, desc: *internal}
        virtual-kubelet:
          files:
            - "$all"
            - "!${base-path}/node/internal/vk/**"
          deny:
            - pkg: github.com/virtual-kubelet
              desc: &virtual-kubelet node/internal/vk confines the ways in which this library differs from a kubelet
        task:
          files:
            - "${base-path}/internal/task/**"
          deny:
            - pkg: github.com/fargate-kubelet/fargate-kubelet/internal/launcher
              desc: &task a task's snapshot and identity depend on neither the launcher's protocol nor the pod's model
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/internal/pod$, desc: *task}
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/internal/pod/, desc: *task}
        pod:
          files:
            - "${base-path}/internal/pod/**"
            - "!$test"
          deny:
            - pkg: k8s.io/client-go
              desc: &pod parsing a pod does no I/O, so that explain needs no cluster and no AWS
            - {pkg: github.com/aws/aws-sdk-go-v2/config, desc: *pod}
            - {pkg: net/http, desc: *pod}
            - {pkg: os$, desc: *pod}
            - {pkg: os/exec, desc: *pod}
        launcher:
          list-mode: lax
          files:
            - "${base-path}/cmd/fargate-launcher/**"
            - "${base-path}/internal/launcher/**"
            - "${base-path}/internal/crashloop/**"
            - "${base-path}/internal/pause/**"
            - "${base-path}/internal/redact/**"
            - "!$test"
          allow:
            - github.com/fargate-kubelet/fargate-kubelet/internal/crashloop
            - github.com/fargate-kubelet/fargate-kubelet/internal/launcher
            - github.com/fargate-kubelet/fargate-kubelet/internal/pause
            - github.com/fargate-kubelet/fargate-kubelet/internal/redact
          deny:
            - pkg: k8s.io
              desc: &launcher every task pulls the launcher, so it links no Kubernetes or AWS package
            - {pkg: sigs.k8s.io, desc: *launcher}
            - {pkg: github.com/aws, desc: *launcher}
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/internal/, desc: *launcher}
        product:
          files:
            - "$all"
            - "!$test"
            - "!${base-path}/cmd/fargate-sandbox/**"
            - "!${base-path}/hack/**"
            - "!${base-path}/internal/devtools/**"
            - "!${base-path}/internal/sandbox/**"
            - "!${base-path}/test/**"
          deny:
            - pkg: github.com/fargate-kubelet/fargate-kubelet/hack
              desc: &product the sandbox and the development tools are not part of the product
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/internal/devtools, desc: *product}
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/internal/sandbox, desc: *product}
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/internal/toolcache, desc: *product}
            - {pkg: github.com/fargate-kubelet/fargate-kubelet/test, desc: *product}
  exclusions:
    presets:
      # Unchecked errors from Close, Flush, Remove and printing.
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
