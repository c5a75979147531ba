name: ukrainian
script: cyrillic
# The apostrophe is part of a word, as in п’ять.
word_characters: [U+0400-U+0481, U+048A-U+052F, U+0301, U+02BC, U+2019]
fasttext: uk
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: ukr_Cyrl
  hf_split: train
