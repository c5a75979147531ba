"""GGUF files, and the timing of a model as it is served."""
