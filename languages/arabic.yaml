name: arabic
script: arabic
fasttext: ar
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: arb_Arab
  hf_split: train
