name: korean
script: hangul
fasttext: ko
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: kor_Hang
  hf_split: train
