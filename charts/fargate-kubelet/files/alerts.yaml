# A plain Prometheus rule file, and the source of the chart's PrometheusRule.
# Series need the labels job and node, and a scrape at least once a minute. One every 10 s pages soonest.
# The chart narrows the rules to one node by extending each job matcher, so every selector has one.
# critical pages: pod status is wrong now. warning can wait for office hours.
groups:
  - name: fargate-kubelet
    rules:
      # `for` outlasts the window, so the one late batch after a failover does not page.
      # Agents' reports are left out, since a pod can delay its own, or drown the rest in quick ones.
      - alert: FargateKubeletSyncLagHigh
        expr: |
          histogram_quantile(0.95, sum by (node, le) (rate(fargate_kubelet_sync_lag_seconds_bucket{job="fargate-kubelet",source!="agent"}[5m]))) > 5
        for: 6m
        labels:
          severity: critical
        annotations:
          summary: Pod status lags behind ECS.
          description: On node {{ $labels.node }}, 1 in 20 task changes takes {{ $value | humanizeDuration }} or more to reach its pod.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeletsynclaghigh

      # The histogram counts only what was written, so a stall is read from other signs: a change is
      # held; writes are tried and none is taken; or the node has live pods and neither reconciles
      # nor events tell it of them. A refusal may be one pod's fault, so it takes several to page,
      # and those for a pod's size never do.
      - alert: FargateKubeletSyncStalled
        expr: |
          max by (node) (fargate_kubelet_oldest_unapplied_change_age_seconds{job="fargate-kubelet"}) > 60
          or
          max by (node) (
            sum by (node, verb) (rate(fargate_kubelet_pod_writes_total{job="fargate-kubelet",result!~"ok|refused"}[2m])) > 0
            unless
            sum by (node, verb) (rate(fargate_kubelet_pod_writes_total{job="fargate-kubelet",result="ok"}[2m])) > 0
          )
          or
          (
            max by (node) (fargate_kubelet_pods_refused{job="fargate-kubelet",cause="other"}) >= 5
            unless
            sum by (node) (rate(fargate_kubelet_pod_writes_total{job="fargate-kubelet",verb="patch",result="ok"}[2m])) > 0
          )
          or
          (
            time() - max by (node) (fargate_kubelet_reconcile_last_success_timestamp_seconds{job="fargate-kubelet"})
              > 3 * max by (node) (fargate_kubelet_reconcile_interval_seconds{job="fargate-kubelet"})
            and
            sum by (node) (fargate_kubelet_pods{job="fargate-kubelet",phase=~"Pending|Running"}) > 0
            unless
            sum by (node) (rate(fargate_kubelet_events_total{job="fargate-kubelet",outcome=~"applied|refused|stale"}[2m])) > 0
          )
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Pod status is not being updated.
          description: Node {{ $labels.node }} cannot write to its pods, or hears nothing of their tasks. Their status may be wrong.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeletsyncstalled

      # The second half sees the refusal with which a series begins.
      - alert: FargateKubeletPodWritesRefused
        expr: |
          sum by (node) (increase(fargate_kubelet_pod_writes_total{job="fargate-kubelet",result="refused"}[15m])) > 0
          or
          sum by (node) (
            fargate_kubelet_pod_writes_total{job="fargate-kubelet",result="refused"}
            unless
            fargate_kubelet_pod_writes_total{job="fargate-kubelet",result="refused"} offset 15m
          ) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: The API server refuses a pod's status.
          description: Node {{ $labels.node }} has had a write rejected as invalid or too large. That pod's status may be incomplete or wrong.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeletpodwritesrefused

      # The window bridges a failover. A pod can cut its own channel, so this does not page.
      - alert: FargateKubeletChannelLost
        expr: |
          max by (node) (max_over_time(fargate_kubelet_channels_lost{job="fargate-kubelet"}[2m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The readiness of some pods is frozen.
          description: Node {{ $labels.node }} cannot hear the launchers of {{ $value }} started pods.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeletchannellost

      # So many point to the network or the node, not to a pod.
      - alert: FargateKubeletMostChannelsLost
        expr: |
          max by (node) (fargate_kubelet_channels_lost{job="fargate-kubelet"}) >= 5
          and
          max by (node) (fargate_kubelet_channels_lost{job="fargate-kubelet"})
            > max by (node) (fargate_kubelet_pods{job="fargate-kubelet",phase="Running"}) / 2
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: The readiness of most pods is frozen.
          description: Node {{ $labels.node }} cannot hear the launchers of {{ $value }} started pods, over half of those that run.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeletmostchannelslost

      # The window bridges a failover, after which the new leader has to notice again.
      - alert: FargateKubeletEventPathBroken
        expr: |
          max by (node) (max_over_time(fargate_kubelet_event_path_broken{job="fargate-kubelet"}[2m])) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: ECS task events do not arrive.
          description: Node {{ $labels.node }} gets no events from its queue, and polls ECS instead.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeleteventpathbroken

      # A standby reports 0 or the time of its last term, so the latest of all replicas counts.
      # A node without a leader has an alert of its own.
      - alert: FargateKubeletReconcileStale
        expr: |
          time() - max by (node) (fargate_kubelet_reconcile_last_success_timestamp_seconds{job="fargate-kubelet"})
            > 3 * max by (node) (fargate_kubelet_reconcile_interval_seconds{job="fargate-kubelet"})
          and
          max by (node) (max_over_time(fargate_kubelet_leader{job="fargate-kubelet"}[2m])) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The reconcile does not complete.
          description: Node {{ $labels.node }} has completed no reconcile in three intervals. Missed events and leaked tasks go unnoticed.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeletreconcilestale

      # A pod that is retried changes its reason, and has none while its task starts.
      # Tasks that hang until the start timeout are therefore counted apart.
      - alert: FargateKubeletPodsStuck
        expr: |
          max by (node) (max_over_time(fargate_kubelet_pods_waiting{job="fargate-kubelet"}[5m])) > 0
          or
          sum by (node) (rate(fargate_kubelet_tasks_stopped_total{job="fargate-kubelet",cause="StartTimeout"}[14m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pods cannot be launched.
          description: Node {{ $labels.node }} has had pods waiting on a failed or impossible launch for 15 minutes.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeletpodsstuck

      # The window bridges a change of leader.
      - alert: FargateKubeletServicesUnavailable
        expr: |
          max by (node) (max_over_time(fargate_kubelet_services_unavailable{job="fargate-kubelet"}[2m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: New pods cannot call Services.
          description: Node {{ $labels.node }} may not list and watch EndpointSlices and namespaces, so its new pods run without Services.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeletservicesunavailable

      # By operation, since the many polls of the queue would hide a throttled RunTask.
      - alert: FargateKubeletAWSThrottling
        expr: |
          sum by (node, service, operation) (rate(fargate_kubelet_aws_throttles_total{job="fargate-kubelet"}[5m]))
            / sum by (node, service, operation) (rate(fargate_kubelet_aws_calls_total{job="fargate-kubelet"}[5m]))
            > 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: AWS throttles the node.
          description: AWS throttles {{ $value | humanizePercentage }} of the {{ $labels.service }} {{ $labels.operation }} requests of node {{ $labels.node }}.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeletawsthrottling

      # A replica with no certificate reports 0. A standby counts, as it may lead at any moment.
      # EKS's certificates last 45 days, and are renewed with 4 or more to spare.
      - alert: FargateKubeletCertificateExpiring
        expr: |
          min by (node) (fargate_kubelet_serving_certificate_expiry_timestamp_seconds{job="fargate-kubelet"}) - time() < 3 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The serving certificate is missing or about to expire.
          description: A replica of node {{ $labels.node }} has no certificate that lasts 3 more days. Without one, kubectl logs, exec, port-forward and top fail.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeletcertificateexpiring

  # Kubernetes marks a silent node's pods unready at 50 s, and evicts them at about 350 s.
  # A failover of 15 s shows for up to one scrape interval longer, so a wait of 30 s is safe only where
  # scrapes are under 15 s apart. Five in a minute show that. Other targets get a longer wait.
  - name: fargate-kubelet-presence
    interval: 5s
    rules:
      # Replicas answer and none leads. The window also bridges the scrapes that a crash loop misses.
      - alert: FargateKubeletNoLeader
        expr: |
          max by (node) (fargate_kubelet_leader{job="fargate-kubelet"}) == 0
          and
          max by (node) (count_over_time(up{job="fargate-kubelet"}[1m])) >= 5
          or
          max by (node) (max_over_time(fargate_kubelet_leader{job="fargate-kubelet"}[2m])) == 0
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: No replica runs the node.
          description: Replicas of node {{ $labels.node }} are up and none holds the lease. No pod is launched, stopped or updated, and Kubernetes will evict them.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeletnoleader

      # No replica answers, of a node that has answered frequent scrapes within a day.
      - alert: FargateKubeletNodeAbsent
        expr: |
          group by (node) (max_over_time(sum_over_time(up{job="fargate-kubelet"}[1m])[1d:1m]) >= 5)
          unless on (node)
          up{job="fargate-kubelet"} == 1
        for: 30s
        labels:
          severity: critical
          scrapes: frequent
        annotations:
          summary: No replica can be scraped.
          description: Prometheus reaches no replica of node {{ $labels.node }}. If none runs, Kubernetes will evict its pods. Its other alerts cannot fire.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeletnodeabsent

      # The same for any other node, with time for a first start. One whose targets are gone is remembered
      # for a day. absent_over_time covers one that was never seen, and names it if the selector does.
      - alert: FargateKubeletNodeAbsent
        expr: |
          group by (node) (
            max_over_time(up{job="fargate-kubelet"}[1d])
            or
            absent_over_time(up{job="fargate-kubelet"}[1d])
          )
          unless on (node)
          up{job="fargate-kubelet"} == 1
          unless on (node)
          max_over_time(sum_over_time(up{job="fargate-kubelet"}[1m])[1d:1m]) >= 5
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: No replica can be scraped.
          description: Prometheus reaches no replica of {{ with $labels.node }}node {{ . }}{{ else }}any node{{ end }}. Its other alerts cannot fire.
          runbook_url: https://github.com/fargate-kubelet/fargate-kubelet/blob/main/docs/runbook.md#fargatekubeletnodeabsent
