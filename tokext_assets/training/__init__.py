"""Trains a resized checkpoint until it is as good as its base."""
