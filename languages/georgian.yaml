name: georgian
script: georgian
fasttext: ka
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: kat_Geor
  hf_split: train
