# The daemon, the webserver and each run's pod start and stop Jobs. Steps, which run the models, get no rights.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tokext-launcher
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: tokext-step
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tokext-launcher
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, delete]
  - apiGroups: [batch]
    resources: [jobs/status]
    verbs: [get]
  # To say why a pod died.
  - apiGroups: [""]
    resources: [pods, pods/log, events]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tokext-launcher
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tokext-launcher}
subjects:
  - {kind: ServiceAccount, name: tokext-launcher}
