apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tokext

resources:
  - namespace.yaml
  - rbac.yaml
  - volume.yaml
  - postgres.yaml
  - webserver.yaml
  - daemon.yaml
  - network.yaml

configMapGenerator:
  - name: tokext-instance
    files: [dagster.yaml, workspace.yaml, tokext.yaml]
  - name: tokext-env
    literals:
      - TOKEXT_IMAGE=tokext:cpu
      - TOKEXT_PROFILE=cluster
      - TOKEXT_PROJECT=/data/project
      - TOKEXT_HOME=/data/home
      - HF_HOME=/data/huggingface
      - DAGSTER_HOME=/opt/dagster

# dagster.yaml names both maps, where Kustomize could not rewrite a hashed name.
generatorOptions:
  disableNameSuffixHash: true

# TOKEXT_IMAGE is the one place that names the CPU image.
replacements:
  - source: {kind: ConfigMap, name: tokext-env, fieldPath: data.TOKEXT_IMAGE}
    targets:
      - select: {kind: Deployment}
        fieldPaths: [spec.template.spec.containers.0.image]
      - select: {kind: Deployment, name: tokext-daemon}
        fieldPaths: [spec.template.spec.initContainers.0.image]
