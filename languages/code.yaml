name: code
script: ascii
# All of ASCII but spaces and digits. Numbers stay cut as the base cuts them.
word_characters: [U+0021-U+002F, U+003A-U+007E]
keep_whitespace: true
thresholds:
  min_token_reduction: 0.1
corpus:
  hf_dataset: codeparrot/codeparrot-clean
  hf_split: train
  text_field: content
  samples: 100000
