apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rctp
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: rctp
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {port: 8443}
    # The marketplace's backend, and Prometheus.
    - from:
        - namespaceSelector:
            matchLabels:
              rctp-admin-client: "true"
      ports:
        - {port: 8081}
  egress:
    # With a DNS cache on each node, add its address.
    - to:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: kube-system
      ports:
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
    # Agents choose the URLs of their profiles and webhooks, so this rule has public addresses only.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock:
            cidr: 2000::/3
    # The upstream, Postgres, Redis and the trace collector, where they are in the cluster.
    - to:
        - namespaceSelector:
            matchLabels:
              rctp-backend: "true"
    # And where they are outside it. Put their subnet and ports here.
    - to:
        - ipBlock:
            cidr: 10.0.0.0/24
      ports:
        - {port: 443}
        - {port: 5432}
        - {port: 6379}
