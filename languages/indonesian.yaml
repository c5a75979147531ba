name: indonesian
script: ascii
fasttext: id
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: ind_Latn
  hf_split: train
