label: replace-30k
corpus:
  hf_dataset: ai4bharat/samanantar
  hf_config: hi
  hf_split: train
  glob: "*.parquet"
  text_field: tgt
output: ./output/eval/fertility_replace.json
