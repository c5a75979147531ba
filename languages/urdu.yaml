name: urdu
script: arabic
fasttext: ur
encoder: google/muril-base-cased
corpus:
  hf_dataset: ai4bharat/sangraha
  hf_name: verified
  hf_split: urd
