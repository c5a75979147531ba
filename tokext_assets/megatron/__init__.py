"""A corpus as Megatron's indexed data, and the flags that hand it and a checkpoint over."""
