apiVersion: apps/v1
kind: Deployment
metadata:
  name: rctp
  labels:
    app.kubernetes.io/name: rctp
spec:
  replicas: 2
  minReadySeconds: 10
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: rctp
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rctp
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8081"
    spec:
      automountServiceAccountToken: false
      # A Service's variables, such as RCTP_ADMIN_PORT, would look like settings.
      enableServiceLinks: false
      # The pause before stopping, 60 s for calls in flight, and 5 s to spare.
      terminationGracePeriodSeconds: 80
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        # Root owns a Secret's files. This group reads them, since a key file that others can read is refused.
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: rctp
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: rctp
      initContainers:
        # Several pods can do this at once.
        - name: migrate
          image: rctp-gateway
          args: [migrate, --config, /etc/rctp/settings/rctp.toml]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext: &confined
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          # Whole folders: a subPath mount never gets a rotated key or a renewed certificate.
          volumeMounts: &mounts
            - {name: settings, mountPath: /etc/rctp/settings, readOnly: true}
            - {name: keys, mountPath: /etc/rctp/keys, readOnly: true}
            - {name: secrets, mountPath: /etc/rctp/secrets, readOnly: true}
            - {name: tls, mountPath: /etc/rctp/tls, readOnly: true}
      containers:
        - name: gateway
          image: rctp-gateway
          args: [serve, --config, /etc/rctp/settings/rctp.toml]
          ports:
            - {name: public, containerPort: 8443}
            - {name: admin, containerPort: 8081}
          startupProbe:
            httpGet: {path: /health/live, port: admin}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /health/live, port: admin}
            timeoutSeconds: 5
          # Not /health: plain UCP traffic needs no database, so a pod stays in service while Postgres is down.
          readinessProbe:
            httpGet: {path: /health/ready, port: admin}
            periodSeconds: 5
            timeoutSeconds: 3
          # The gateway stops accepting at SIGTERM, so the load balancer must have dropped the pod by then.
          lifecycle:
            preStop:
              sleep: {seconds: 15}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext: *confined
          volumeMounts: *mounts
      volumes:
        - name: settings
          configMap: {name: rctp-settings}
        # 288 is mode 0440.
        - name: keys
          secret: {secretName: rctp-keys, defaultMode: 288}
        - name: secrets
          secret: {secretName: rctp-secrets, defaultMode: 288}
        - name: tls
          secret: {secretName: rctp-tls, defaultMode: 288}
