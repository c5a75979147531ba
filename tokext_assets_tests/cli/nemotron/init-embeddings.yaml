base_model: nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-Base-BF16
trust_remote_code: true
extended_tokenizer: ./output/tokenizer_extension/add
output_dir: ./output/resized_checkpoint
dtype: bfloat16
language: hindi
arm: add
method: subword
baseline:
  mode: mean_target
  norm_correction: true
  num_samples: 10
subword:
  input_averaging: uniform
  output_averaging: uniform
  input_norm_correction: true
  output_norm_correction: false
  input_target_norm: true
  output_target_norm: false
  input_hindi_norm: true
  output_hindi_norm: false
  temperature: 0.1
  bert_model: null
  gemma_model: google/gemma-2-27b
  num_samples: 10
focus:
  fasttext_model: null
  fasttext_url: null
  candidate_pool: target
  sparsemax_temperature: 0.05
  num_samples: 10
  top_contributors: 5
