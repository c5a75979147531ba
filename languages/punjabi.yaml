name: punjabi
script: gurmukhi
fasttext: pa
encoder: google/muril-base-cased
corpus:
  hf_dataset: ai4bharat/sangraha
  hf_name: verified
  hf_split: pan
