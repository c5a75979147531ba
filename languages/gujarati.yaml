name: gujarati
script: gujarati
fasttext: gu
encoder: google/muril-base-cased
corpus:
  hf_dataset: ai4bharat/sangraha
  hf_name: verified
  hf_split: guj
