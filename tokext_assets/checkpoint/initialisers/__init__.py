"""The initialisers that need no training. Those that do are in `training/initialisers`."""
