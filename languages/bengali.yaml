name: bengali
script: bengali
fasttext: bn
encoder: google/muril-base-cased
corpus:
  hf_dataset: ai4bharat/sangraha
  hf_name: verified
  hf_split: ben
