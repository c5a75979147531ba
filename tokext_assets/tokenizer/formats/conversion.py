"""What the converters to Hugging Face's form share."""

from collections.abc import Iterator, Mapping

from tokext_assets.tokenizer.load_rules import ADDED_TOKEN_FLAGS, Json, enclosing


def merges_of(ranks: Mapping[str, float]) -> Iterator[list[str]]:
    """tiktoken and SentencePiece join any two neighbours that spell a token, so each such split is a merge."""
    for token in sorted(ranks, key=ranks.__getitem__):
        splits = [[token[:i], token[i:]] for i in range(1, len(token)) if token[:i] in ranks and token[i:] in ranks]
        yield from sorted(splits, key=lambda parts: (ranks[parts[0]], ranks[parts[1]]))


def added_token(token_id: int, content: str, special: bool = True) -> Json:
    return {"id": token_id, "content": content, **ADDED_TOKEN_FLAGS, "special": special}


def starting_with(token: str, token_id: int) -> Json:
    """A post-processor that puts BOS before each text."""
    return enclosing({token: token_id}, {})
