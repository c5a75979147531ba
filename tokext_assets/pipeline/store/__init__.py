"""What a home holds: artifacts by key, result records, and what each arm built last."""
