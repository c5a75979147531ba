"""Artifacts by fingerprint, result records and the DuckDB warehouse."""
