"""Opening a checkpoint and running it: devices, precision, generation, and how a text begins."""
