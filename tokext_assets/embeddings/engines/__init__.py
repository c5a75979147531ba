"""One module an engine: each says what the new rows of a table are."""
