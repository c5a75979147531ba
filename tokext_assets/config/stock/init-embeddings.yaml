base_model: nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-Base-BF16
dtype: bfloat16
language: hindi
method: subword
baseline:
  mode: mean_target
  norm_correction: true
subword:
  input_norm_correction: true
