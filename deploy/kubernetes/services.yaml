apiVersion: v1
kind: Service
metadata:
  name: rctp
  labels:
    app.kubernetes.io/name: rctp
spec:
  type: LoadBalancer
  # Keeps the caller's address, which rate_limit.per_address counts by, if the load balancer passes it through.
  externalTrafficPolicy: Local
  selector:
    app.kubernetes.io/name: rctp
  ports:
    - {name: https, port: 443, targetPort: public}
---
# The admin API, health and metrics. Never expose it.
apiVersion: v1
kind: Service
metadata:
  name: rctp-admin
  labels:
    app.kubernetes.io/name: rctp
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: rctp
  ports:
    - {name: admin, port: 8081, targetPort: admin}
