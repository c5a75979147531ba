name: greek
script: greek
fasttext: el
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: ell_Grek
  hf_split: train
