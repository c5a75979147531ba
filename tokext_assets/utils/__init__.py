"""Files, errors, workers, and finding a model's folder. Nothing here knows of tokens or settings."""
