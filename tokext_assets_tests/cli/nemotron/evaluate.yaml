tokenizer: ./output/tokenizer_extension/replace
trust_remote_code: true
label: replace-30k
batch_size: 1000
output: ./output/eval/fertility_replace.json
corpus:
  hf_dataset: ai4bharat/samanantar
  hf_config: hi
  hf_split: train
  hf_data_dir: null
  hf_data_files: null
  hf_revision: null
  streaming: true
  path: null
  glob: "*.parquet"
  text_field: tgt
  skip_docs: 0
  num_docs: 0
