"""The patterns that llama.cpp has, and whether it can read a tokenizer. Nothing here runs it."""
