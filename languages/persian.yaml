name: persian
script: arabic
fasttext: fa
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: fas_Arab
  hf_split: train
