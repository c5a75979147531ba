"""The initialisers that run the base, and train the new embeddings alone."""
