storage:
  postgres:
    postgres_db:
      # dagster-postgres installs this driver, and SQLAlchemy 2.1 would look for another.
      scheme: postgresql+psycopg2
      hostname: tokext-postgres
      db_name: dagster
      username: dagster
      password: {env: DAGSTER_PG_PASSWORD}

run_launcher:
  module: dagster_k8s
  class: K8sRunLauncher
  config:
    job_image: {env: TOKEXT_IMAGE}
    job_namespace: tokext
    service_account_name: tokext-launcher
    instance_config_map: tokext-instance
    dagster_home: /opt/dagster
    env_config_maps: [tokext-env]
    env_secrets: [tokext-secrets]
    labels: {tokext/database-client: "true"}
    volumes:
      - name: data
        persistentVolumeClaim: {claimName: tokext-data}
    volume_mounts:
      - {name: data, mountPath: /data}
    # For each run's own pod, which only launches steps. The profile in tokext.yaml sizes those.
    resources:
      requests: {cpu: 250m, memory: 1Gi}
      limits: {memory: 1Gi}
    security_context:
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
    run_k8s_config:
      pod_spec_config:
        security_context:
          runAsNonRoot: true
          runAsUser: 10001
          fsGroup: 10001
          fsGroupChangePolicy: OnRootMismatch
          seccompProfile: {type: RuntimeDefault}

concurrency:
  runs:
    max_concurrent_runs: 8
  # Steps that run a model wait here, and not as pods that the cluster cannot place.
  pools:
    granularity: op
    default_limit: 4

# Fails a run whose pod is gone.
run_monitoring:
  enabled: true
  start_timeout_seconds: 900
  # Or a killed run would keep its slot in the pool.
  free_slots_after_run_end_seconds: 120

# `kubectl logs` has each pod's output, and the UI has its events.
compute_logs:
  module: dagster.core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

local_artifact_storage:
  module: dagster.core.storage.root
  class: LocalArtifactStorage
  config:
    base_dir: /tmp/dagster

telemetry:
  enabled: false
nux:
  enabled: false
