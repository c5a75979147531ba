"""Fertility, bits per byte and their intervals."""
