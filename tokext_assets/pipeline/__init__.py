"""The stages of one arm, joined through the store. Knows nothing of Dagster."""
