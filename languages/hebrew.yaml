name: hebrew
script: hebrew
fasttext: he
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: heb_Hebr
  hf_split: train
