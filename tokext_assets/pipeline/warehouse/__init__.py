"""Every result as rows of a DuckDB file."""
