# A Dask cluster for the corpus work, beside deploy/kubernetes. Name the same CPU image here as there. Then:
#   kubectl -n tokext apply -f deploy/dask/kubernetes.yaml
# and set `dask: {scheduler: "tcp://tokext-dask:8786"}` in tokext.yaml.
apiVersion: v1
kind: Service
metadata:
  name: tokext-dask
spec:
  selector: {app.kubernetes.io/name: tokext-dask-scheduler}
  ports:
    - port: 8786
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tokext-dask-scheduler
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tokext-dask-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tokext-dask-scheduler, tokext/dask: "true"}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: scheduler
          image: tokext:cpu
          command: [dask, scheduler, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tokext-dask-worker
spec:
  replicas: 16
  selector:
    matchLabels: {app.kubernetes.io/name: tokext-dask-worker}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tokext-dask-worker, tokext/dask: "true"}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: tokext:cpu
          # One thread, since reading holds Python's lock. For more speed, add replicas.
          command: [dask, worker, "tcp://tokext-dask:8786", --nthreads, "1", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
          env:
            - {name: RAYON_NUM_THREADS, value: "1"}
          envFrom:
            - configMapRef: {name: tokext-env}
            - secretRef: {name: tokext-secrets}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: tokext-data}
---
# Dask has no login, and runs any code that it is sent. So only tokext's own pods may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: dask-clients
spec:
  podSelector:
    matchLabels: {tokext/dask: "true"}
  ingress:
    - from:
        - podSelector:
            matchLabels: {tokext/dask: "true"}
        - podSelector:
            matchLabels: {tokext/database-client: "true"}
