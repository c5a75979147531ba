name: polish
script: latin
# The letters that Western European languages lack. `replace` prunes only tokens with these.
ranges: [U+0104, U+0105, U+0106, U+0107, U+0118, U+0119, U+0141, U+0142, U+0143, U+0144, U+015A, U+015B, U+0179, U+017A, U+017B, U+017C]
fasttext: pl
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: pol_Latn
  hf_split: train
