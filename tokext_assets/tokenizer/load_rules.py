"""What Transformers does to a `tokenizer.json` as it loads a folder. A model was trained with the result."""

from collections.abc import Container, Iterator
from typing import Any

from tokext_assets.utils.notices import warn

Json = dict[str, Any]

ADDED_TOKEN_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
"""In the order in which Transformers adds those that a vocabulary lacks."""
_ADDS_BOS = {
    "LlamaTokenizer": True,
    "CodeLlamaTokenizer": True,
    "GemmaTokenizer": True,
    "CohereTokenizer": True,
    "GPTNeoXTokenizer": False,
}
"""In Transformers 4, these classes rebuild the post-processor from `add_bos_token`, which has this default."""


def content_of(token: str | Json) -> str:
    return token if isinstance(token, str) else token["content"]


def named_tokens(config: Json) -> Iterator[str | Json]:
    """Every special token that a tokenizer's config names."""
    extra = config.get("extra_special_tokens") or {}
    named = [*map(config.get, ROLES), *(config.get("additional_special_tokens") or ()), *extra.values()]
    return (token for token in named if token)


def with_special_tokens(config: Json, vocabulary: Container[str], new: list[str]) -> Json:
    """Loading adds back any token that the config lists, so one that is gone must leave the list too."""
    before = config.get("additional_special_tokens") or []
    listed = [token for token in before if content_of(token) in vocabulary and content_of(token) not in new] + new
    return config if listed == before else config | {"additional_special_tokens": listed}


def loaded_added_tokens(spec: Json, config: Json, listed: dict[int, Json], name: str) -> list[Json]:
    """`listed` has those of the config, by id. Loading ignores a listed id, and takes the next that is free."""
    vocab = spec["model"]["vocab"]
    ids = vocab if isinstance(vocab, dict) else {entry[0]: i for i, entry in enumerate(vocab)}
    tokens = {token["content"]: token for token in spec.get("added_tokens") or ()}
    for claimed, token in sorted(listed.items()):
        flags = {key: bool(token.get(key, default)) for key, default in ADDED_TOKEN_FLAGS.items()}
        tokens[token["content"]] = {"id": claimed, "content": token["content"], **flags}
    for named in named_tokens(config):
        flags = {key: bool(isinstance(named, dict) and named.get(key)) for key in ADDED_TOKEN_FLAGS}
        tokens.setdefault(content_of(named), {"id": None, "content": content_of(named), **flags, "special": True})
    free, loaded = len(vocab), []
    for content, token in tokens.items():
        if (token_id := ids.get(content)) is None:
            token_id, free = free, free + 1
        if token["id"] not in (None, token_id):
            warn(
                f"{name} lists {content!r} as id {token['id']}, but Transformers loads it as id {token_id}, and so "
                "does tokext. To rename a token, change it in the vocabulary of tokenizer.json too."
            )
        loaded.append(token | {"id": token_id})
    return sorted(loaded, key=lambda token: token["id"])


def declared_ends(config: Json, named_class: str) -> tuple[bool, bool] | None:
    """Whether the base's class adds BOS and EOS whatever its post-processor says. None if it leaves that be."""
    # Transformers 5 saves a `backend`, and drops both keys, since it reads the post-processor alone.
    if named_class not in _ADDS_BOS or ("backend" in config and "add_bos_token" not in config):
        return None
    bos, eos = config.get("add_bos_token", _ADDS_BOS[named_class]), config.get("add_eos_token", False)
    return bool(bos), bool(eos)


def added_ends(processor: Json | None) -> tuple[list[int], list[int]]:
    """The ids that a post-processor puts before a text, and after it."""
    ends: tuple[list[int], list[int]] = ([], [])
    for step in (processor or {}).get("processors") or [processor or {}]:
        side = 0
        for piece in step.get("single", ()):
            if "Sequence" in piece:
                side = 1
            else:
                ends[side].extend(step["special_tokens"][piece["SpecialToken"]["id"]]["ids"])
    return ends


def enclosing(before: dict[str, int], after: dict[str, int]) -> Json:
    """A post-processor that puts these tokens, given with their ids, around each text."""

    def text(name: str) -> list[Json]:
        opening, closing = ([{"SpecialToken": {"id": token, "type_id": 0}} for token in end] for end in (before, after))
        return [*opening, {"Sequence": {"id": name, "type_id": 0}}, *closing]

    specials = {token: {"id": token, "ids": [i], "tokens": [token]} for token, i in (before | after).items()}
    return {
        "type": "TemplateProcessing",
        "single": text("A"),
        "pair": text("A") + text("B"),
        "special_tokens": specials,
    }
