# A revision's pod as Knative Serving's controller shapes it, with request logs turned on.
apiVersion: v1
kind: Pod
metadata:
  name: hello-00001
  labels: {serving.knative.dev/revision: hello-00001}
spec:
  enableServiceLinks: false
  terminationGracePeriodSeconds: 300
  containers:
  - name: user-container
    image: apps.invalid/hello
    ports: [{name: user-port, containerPort: 8080}]
    env:
    - {name: PORT, value: "8080"}
    - {name: K_REVISION, value: hello-00001}
    - {name: K_CONFIGURATION, value: hello}
    - {name: K_SERVICE, value: hello}
    lifecycle:
      preStop:
        httpGet: {path: /wait-for-drain, port: 8022}
    terminationMessagePolicy: FallbackToLogsOnError
  - name: queue-proxy
    image: ko.invalid/knative.dev/serving/cmd/queue
    resources: {requests: {cpu: 25m}}
    ports:
    - {name: http-autometric, containerPort: 9090}
    - {name: http-usermetric, containerPort: 9091}
    - {name: queue-port, containerPort: 8012}
    - {name: https-port, containerPort: 8112}
    readinessProbe:
      httpGet:
        port: 8012
        httpHeaders: [{name: K-Network-Probe, value: queue}]
      periodSeconds: 1
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      runAsNonRoot: true
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
    env:
    - {name: SERVING_NAMESPACE, value: default}
    - {name: SERVING_SERVICE, value: hello}
    - {name: SERVING_CONFIGURATION, value: hello}
    - {name: SERVING_REVISION, value: hello-00001}
    - {name: QUEUE_SERVING_PORT, value: "8012"}
    - {name: QUEUE_SERVING_TLS_PORT, value: "8112"}
    - {name: CONTAINER_CONCURRENCY, value: "0"}
    - {name: REVISION_TIMEOUT_SECONDS, value: "300"}
    - {name: REVISION_RESPONSE_START_TIMEOUT_SECONDS, value: "0"}
    - {name: REVISION_IDLE_TIMEOUT_SECONDS, value: "0"}
    - {name: SERVING_POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: SERVING_POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
    # The program refuses to start unless these two are set, though they are empty.
    - {name: SERVING_LOGGING_CONFIG}
    - {name: SERVING_LOGGING_LEVEL}
    - {name: USER_PORT, value: "8080"}
    - {name: SYSTEM_NAMESPACE, value: knative-serving}
    - name: SERVING_READINESS_PROBE
      value: '[{"httpGet": {"path": "/healthy", "port": 8080, "host": "127.0.0.1", "scheme": "HTTP"}, "timeoutSeconds": 1, "periodSeconds": 1, "successThreshold": 1, "failureThreshold": 3}]'
    - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
    - {name: ENABLE_HTTP2_AUTO_DETECTION, value: "false"}
    - {name: ENABLE_HTTP_FULL_DUPLEX, value: "false"}
    - {name: ROOT_CA}
    - {name: QUEUE_PROXY_TLS_MIN_VERSION}
    - {name: QUEUE_PROXY_TLS_MAX_VERSION}
    - {name: QUEUE_PROXY_TLS_CIPHER_SUITES}
    - {name: QUEUE_PROXY_TLS_CURVE_PREFERENCES}
    - {name: ENABLE_MULTI_CONTAINER_PROBES, value: "true"}
    - name: OBSERVABILITY_CONFIG
      value: '{"enableRequestLog": true, "requestLogTemplate": "served {{.Request.RequestURI}} as {{.Revision.PodName}} at {{.Revision.PodIP}}."}'
