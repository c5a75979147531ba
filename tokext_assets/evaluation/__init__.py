"""Metrics, their statistics and result types, and what is decided from them: the verdict and readiness."""
