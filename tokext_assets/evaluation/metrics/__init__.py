"""Fertility and bits per byte."""
