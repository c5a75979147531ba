apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: no-ingress
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: database-clients
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: tokext-postgres}
  ingress:
    - from:
        - podSelector:
            matchLabels: {tokext/database-client: "true"}
      ports:
        - port: 5432
