"""Give new tokens their rows, and edit checkpoints shard by shard."""
