name: amharic
script: ethiopic
fasttext: am
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: amh_Ethi
  hf_split: train
