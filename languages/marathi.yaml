name: marathi
script: devanagari
fasttext: mr
encoder: google/muril-base-cased
corpus:
  hf_dataset: ai4bharat/sangraha
  hf_name: verified
  hf_split: mar
