name: swahili
script: ascii
fasttext: sw
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: swh_Latn
  hf_split: train
