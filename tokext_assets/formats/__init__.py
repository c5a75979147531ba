"""Find, open and save tokenizers."""
