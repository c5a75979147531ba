name: turkish
script: latin
# The letters that Western European languages lack. `replace` prunes only tokens with these.
ranges: [U+011E, U+011F, U+0130, U+0131, U+015E, U+015F]
fasttext: tr
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: tur_Latn
  hf_split: train
