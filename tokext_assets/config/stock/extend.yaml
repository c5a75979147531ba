model_id: nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B-Base-BF16
method: replace
extension_size: 30000
min_documents: 1
language: hindi
corpus:
  hf_dataset: ai4bharat/sangraha
  hf_name: verified
  hf_split: hin
  streaming: false
  glob: "*.parquet"
  max_doc_chars: 20000
