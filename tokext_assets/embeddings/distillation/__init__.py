"""The parts of the `distill` engine."""
