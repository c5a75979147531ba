"""Typed settings, language profiles and recipes."""
