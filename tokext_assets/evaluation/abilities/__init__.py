"""What a model can do with a language, beside its base: probes, agreement and generation."""
