"""Read, clean, sample, split and count text."""
