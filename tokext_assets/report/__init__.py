"""The comparison, its verdict and its charts."""
