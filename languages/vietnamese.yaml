name: vietnamese
script: vietnamese
fasttext: vi
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: vie_Latn
  hf_split: train
