name: czech
script: latin
# The letters that Western European languages lack. `replace` prunes only tokens with these.
ranges: [U+010C, U+010D, U+010E, U+010F, U+011A, U+011B, U+0147, U+0148, U+0158, U+0159, U+0160, U+0161, U+0164, U+0165, U+016E, U+016F, U+017D, U+017E]
fasttext: cs
encoder: FacebookAI/xlm-roberta-base
corpus:
  hf_dataset: HuggingFaceFW/fineweb-2
  hf_name: ces_Latn
  hf_split: train
