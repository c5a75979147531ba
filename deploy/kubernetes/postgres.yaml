apiVersion: v1
kind: Service
metadata:
  name: tokext-postgres
spec:
  selector: {app.kubernetes.io/name: tokext-postgres}
  ports:
    - port: 5432
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tokext-postgres
spec:
  serviceName: tokext-postgres
  selector:
    matchLabels: {app.kubernetes.io/name: tokext-postgres}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tokext-postgres}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: postgres
          image: postgres:17
          env:
            - {name: POSTGRES_USER, value: dagster}
            - {name: PGDATA, value: /var/lib/postgresql/data/cluster}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: tokext-secrets, key: DAGSTER_PG_PASSWORD}
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, dagster]
          resources:
            requests: {cpu: 250m, memory: 1Gi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: database, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata:
        name: database
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
