models:
  - ./output/resized_checkpoint
base_model: nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-Base-BF16
trust_remote_code: true
data_file: ./data/eval/target_val.jsonl
text_field: text
hf_dataset: null
hf_config: null
hf_split: train
skip_docs: 0
max_docs: -1
max_tokens: -1
allow_token_cap_comparison: false
max_length: 2048
stride: 512
dtype: bfloat16
device: null
output_json: ./output/eval/bpb_add_subword.json
