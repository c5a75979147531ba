name: japanese
script: [han, hiragana, katakana]
fasttext: ja
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: jpn_Jpan
  hf_split: train
