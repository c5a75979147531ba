"""What the `tokext` command and the Python API both call. These return results, and print nothing."""
