name: english
script: ascii
fasttext: en
thresholds:
  min_token_reduction: 0.05
corpus:
  hf_dataset: HuggingFaceFW/fineweb-edu
  hf_name: sample-10BT
  hf_split: train
