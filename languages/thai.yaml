name: thai
script: thai
fasttext: th
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: tha_Thai
  hf_split: train
