"""Choosing, learning and editing tokens."""
