"""Measurements against peers. See docs/benchmarks.md."""
