base_model: nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-Base-BF16
data_file: ./data/eval/target_val.jsonl
stride: 512
dtype: bfloat16
output_json: ./output/eval/bpb_add_subword.json
