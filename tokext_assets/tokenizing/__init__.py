"""A corpus as token ids, in the files that Megatron trains from."""
