# Copied to /data/project/ when that has no tokext.yaml. From then on, edit the one on the volume.
base_model: HuggingFaceTB/SmolLM2-135M

resources: {gpus: 1}

profiles:
  cluster:
    executor: kubernetes
    url: http://127.0.0.1:3000
    cpu_steps:
      cores: 4
      memory_gb: 8
      service_account: tokext-step
    gpu_steps:
      image: tokext:cuda
      cores: 8
      memory_gb: 64
      service_account: tokext-step
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
