# The UI has no login, so it listens on the pod's loopback and has no Service. Reach it with kubectl port-forward.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tokext-webserver
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: tokext-webserver}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tokext-webserver, tokext/database-client: "true"}
    spec:
      serviceAccountName: tokext-launcher
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: webserver
          image: tokext
          command: [dagster-webserver, --host, 127.0.0.1, --port, "3000", --workspace, /opt/dagster/workspace.yaml]
          envFrom:
            - configMapRef: {name: tokext-env}
            - secretRef: {name: tokext-secrets}
          readinessProbe:
            exec:
              command: [python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:3000/server_info')"]
            timeoutSeconds: 10
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: instance, mountPath: /opt/dagster/dagster.yaml, subPath: dagster.yaml}
            - {name: instance, mountPath: /opt/dagster/workspace.yaml, subPath: workspace.yaml}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: tokext-data}
        - name: instance
          configMap: {name: tokext-instance}
