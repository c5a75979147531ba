name: chinese
script: han
fasttext: zh
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: cmn_Hani
  hf_split: train
