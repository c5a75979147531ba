"""Opening and saving tokenizers, encoding text, and rendering a conversation."""
