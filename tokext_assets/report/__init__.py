"""The comparison, its verdict and its charts."""

CAUTION = (
    "Scores before any training can misrank close candidates, and fewer tokens do not by themselves make a better "
    "model."
)
