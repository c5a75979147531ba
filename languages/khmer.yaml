name: khmer
script: khmer
fasttext: km
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: khm_Khmr
  hf_split: train
