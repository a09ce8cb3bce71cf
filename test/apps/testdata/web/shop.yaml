# A template: "pod" and "container" are what Bitnami's charts ask of every pod and container.
{{define "pod"}}automountServiceAccountToken: false
      securityContext: {fsGroup: 1001, fsGroupChangePolicy: Always}
{{- end}}
{{define "container"}}securityContext:
            runAsUser: 1001
            runAsGroup: 1001
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            privileged: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {}
          resources:
            requests: {cpu: 100m, memory: 128Mi, ephemeral-storage: 50Mi}
            limits: {cpu: 250m, memory: 256Mi, ephemeral-storage: 1Gi}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
{{- end}}
---
apiVersion: v1
kind: Secret
metadata: {name: stores}
stringData: {postgres-password: elephant, redis-password: crimson}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: nginx}
data:
  nginx.conf: |
    daemon off;
    pid /opt/nginx/tmp/nginx.pid;
    error_log /opt/nginx/logs/error.log notice;
    events {}
    http {
      access_log /opt/nginx/logs/access.log;
      client_body_temp_path /opt/nginx/tmp/body;
      proxy_temp_path /opt/nginx/tmp/proxy;
      fastcgi_temp_path /opt/nginx/tmp/fastcgi;
      uwsgi_temp_path /opt/nginx/tmp/uwsgi;
      scgi_temp_path /opt/nginx/tmp/scgi;
      server {
        listen 8080;
        location = /healthz { access_log off; return 200; }
        location / {
          # nginx looks this name up once, as it starts.
          proxy_pass http://shop:8000;
          proxy_next_upstream off;
        }
      }
    }
---
apiVersion: v1
kind: ConfigMap
metadata: {name: scripts}
data:
  start-postgresql: |
    #!/bin/sh -e
    PATH=$(echo /usr/lib/postgresql/*/bin):$PATH
    if [ ! -d "$PGDATA" ]; then
      initdb --no-sync --username=postgres --pwfile=/secrets/postgres-password --auth-local=trust --auth-host=scram-sha-256
      echo 'host all all all scram-sha-256' >>"$PGDATA/pg_hba.conf"
      echo 'CREATE TABLE orders (line serial PRIMARY KEY, entry text)' | postgres --single postgres
    fi
    exec postgres -h '*' -k /opt/postgresql/tmp -c shared_buffers=16MB -c jit=off
  start-redis: |
    #!/bin/sh -e
    printf 'requirepass %s\ndir /data\nappendonly yes\n' "$(cat /secrets/redis-password)" >/opt/redis/etc/redis.conf
    exec redis-server /opt/redis/etc/redis.conf
  postgresql-client: |
    #!/bin/sh -e
    program=$1; shift
    exec /usr/lib/postgresql/*/bin/"$program" --host=/opt/postgresql/tmp --username=postgres "$@"
  redis-client: |
    #!/bin/sh -e
    REDISCLI_AUTH=$(cat /secrets/redis-password) exec redis-cli -e "$@"
---
apiVersion: v1
kind: Service
metadata: {name: nginx}
spec: {selector: {app: nginx}, ports: [{port: 80, targetPort: http}]}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec: {selector: {app: shop}, ports: [{port: 8000, targetPort: http}]}
---
apiVersion: v1
kind: Service
metadata: {name: redis}
spec: {selector: {app: redis}, ports: [{port: 6379, targetPort: redis}]}
---
apiVersion: v1
kind: Service
metadata: {name: postgresql}
spec: {selector: {app: postgresql}, ports: [{port: 5432, targetPort: postgresql}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nginx}
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector: {matchLabels: {app: nginx}}
  template:
    metadata: {labels: {app: nginx}}
    spec:
      {{template "pod"}}
      initContainers:
        - name: prepare
          image: web/nginx:1
          {{template "container"}}
          command: [sh, -ec, 'mkdir -p /scratch/logs /scratch/conf; cp -d /opt/nginx/logs/* /scratch/logs; cp /config/nginx.conf /scratch/conf']
          volumeMounts:
            - {name: scratch, mountPath: /scratch}
            - {name: config, mountPath: /config}
      containers:
        - name: nginx
          image: web/nginx:1
          {{template "container"}}
          ports: [{name: http, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 1, timeoutSeconds: 10}
          livenessProbe: {tcpSocket: {port: http}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
          lifecycle: {preStop: {exec: {command: [sleep, "3"]}}}
          volumeMounts:
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            - {name: scratch, mountPath: /opt/nginx/conf, subPath: conf}
            - {name: scratch, mountPath: /opt/nginx/logs, subPath: logs}
            - {name: scratch, mountPath: /opt/nginx/tmp, subPath: nginx-tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: config, configMap: {name: nginx}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  replicas: 2
  # Both old pods may stop at once, so a caller that has not heard of the new ones has nowhere to turn.
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}}
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      {{template "pod"}}
      containers:
        - name: shop
          image: web/shop:1
          {{template "container"}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: REDIS_PASSWORD, valueFrom: {secretKeyRef: {name: stores, key: redis-password}}}
          ports: [{name: http, containerPort: 8000}]
          readinessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 1, timeoutSeconds: 10}
          livenessProbe: {tcpSocket: {port: http}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
          lifecycle: {preStop: {sleep: {seconds: 3}}}
          volumeMounts:
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            - {name: secrets, mountPath: /secrets}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: secrets, secret: {secretName: stores, defaultMode: 0o440}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: redis}
spec:
  selector: {matchLabels: {app: redis}}
  template:
    metadata: {labels: {app: redis}}
    spec:
      {{template "pod"}}
      containers:
        - name: redis
          image: web/redis:1
          {{template "container"}}
          args: [/scripts/start-redis]
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe: {exec: {command: [/scripts/redis-client, ping]}, periodSeconds: 1, timeoutSeconds: 10}
          livenessProbe: {exec: {command: [/scripts/redis-client, ping]}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
          volumeMounts:
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            - {name: scratch, mountPath: /opt/redis/etc/, subPath: conf}
            - {name: data, mountPath: /data}
            - {name: scripts, mountPath: /scripts}
            - {name: secrets, mountPath: /secrets/}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: data, emptyDir: {}}
        - {name: scripts, configMap: {name: scripts, defaultMode: 0o755}}
        - {name: secrets, secret: {secretName: stores, items: [{key: redis-password, path: redis-password}]}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgresql}
spec:
  selector: {matchLabels: {app: postgresql}}
  template:
    metadata: {labels: {app: postgresql}}
    spec:
      {{template "pod"}}
      containers:
        - name: postgresql
          image: web/postgresql:1
          {{template "container"}}
            - {name: PGDATA, value: /data/postgresql}
          args: [/scripts/start-postgresql]
          ports: [{name: postgresql, containerPort: 5432}]
          readinessProbe: {exec: {command: [/scripts/postgresql-client, pg_isready]}, periodSeconds: 1, timeoutSeconds: 10}
          livenessProbe: {exec: {command: [/scripts/postgresql-client, pg_isready]}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 9}
          volumeMounts:
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            - {name: scratch, mountPath: /opt/postgresql/tmp, subPath: postgresql-tmp}
            - {name: shm, mountPath: /dev/shm}
            - {name: data, mountPath: /data}
            - {name: scripts, mountPath: /scripts}
            - {name: secrets, mountPath: /secrets/}
      volumes:
        - {name: scratch, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory}}
        - {name: data, emptyDir: {}}
        - {name: scripts, configMap: {name: scripts, defaultMode: 0o755}}
        - {name: secrets, secret: {secretName: stores}}
