name: biomedical
script: ascii
fasttext: en
# A base already has the common words of English, so a domain saves far less than a language does.
thresholds:
  min_token_reduction: 0.05
corpus:
  hf_dataset: MedRAG/pubmed
  hf_split: train
  text_field: content
