name: burmese
script: myanmar
fasttext: my
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: mya_Mymr
  hf_split: train
