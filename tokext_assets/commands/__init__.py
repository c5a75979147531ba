"""One file a command. The CLI and the Python API both call these, which return results and print nothing."""
