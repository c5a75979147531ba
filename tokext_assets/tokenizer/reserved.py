"""Special tokens that a base holds in reserve, for its users to name."""

import re

from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.load_rules import content_of, named_tokens

_RESERVED = re.compile(
    r"[<\[]\W*(reserved\w*?|special|unused|control|extra|dummy|placeholder|place▁holder▁no▁)_?\d+\W*[>\]]",
    re.IGNORECASE,
)


def is_reserved(token: str) -> bool:
    return bool(_RESERVED.fullmatch(token))


def reserved_ids(bpe: Bpe) -> list[int]:
    """The last first, since a model's makers give names to the first. None that a template or a role uses."""
    config = bpe.files.config | {"additional_special_tokens": None}
    in_use = " ".join([*bpe.files.named_templates().values(), *map(content_of, named_tokens(config))])
    return [i for i in sorted(bpe.added, reverse=True) if is_reserved(bpe.tokens[i]) and bpe.tokens[i] not in in_use]
