"""Learn merges; add, replace or expand; verify."""
