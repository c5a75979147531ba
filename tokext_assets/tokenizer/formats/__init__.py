"""One file for each library's tokenizer files."""
