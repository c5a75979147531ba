"""Extend an LLM's tokenizer for a language, and hand a verified checkpoint to continued pretraining."""

__version__ = "0.1.0"
