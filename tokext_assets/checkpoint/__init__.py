"""Resizing a checkpoint on disk, shard by shard, and verifying it."""
