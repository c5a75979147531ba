apiVersion: apps/v1
kind: Deployment
metadata:
  name: tokext-daemon
spec:
  # Two daemons would each launch every run.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: tokext-daemon}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tokext-daemon, tokext/database-client: "true"}
    spec:
      serviceAccountName: tokext-launcher
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: seed-project
          image: tokext
          command: [sh, -c, "mkdir -p $P/languages; test -e $P/tokext.yaml || cp /opt/dagster/tokext.yaml $P"]
          env:
            - {name: P, value: /data/project}
          securityContext: &unprivileged
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts: &mounts
            - {name: data, mountPath: /data}
            - {name: instance, mountPath: /opt/dagster/dagster.yaml, subPath: dagster.yaml}
            - {name: instance, mountPath: /opt/dagster/workspace.yaml, subPath: workspace.yaml}
            - {name: instance, mountPath: /opt/dagster/tokext.yaml, subPath: tokext.yaml}
      containers:
        - name: daemon
          image: tokext
          command: [dagster-daemon, run, --workspace, /opt/dagster/workspace.yaml]
          envFrom:
            - configMapRef: {name: tokext-env}
            - secretRef: {name: tokext-secrets}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext: *unprivileged
          volumeMounts: *mounts
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: tokext-data}
        - name: instance
          configMap: {name: tokext-instance}
