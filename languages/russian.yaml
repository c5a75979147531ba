name: russian
script: cyrillic
fasttext: ru
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: rus_Cyrl
  hf_split: train
