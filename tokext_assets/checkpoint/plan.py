"""Which embeddings are kept, where they go, and which are new. By id: tokens, `vocab_size` and rows all differ."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from tokext_assets.model.vocabulary_use import is_padding
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.tokenizer.reserved import is_reserved
from tokext_assets.tokenizer.token_ids import ID_REMAP, RENUMBERING
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import warn

MAX_ROWLESS = 4
"""The text-only Gemma 3 models have no embedding for their tokenizer's image token."""


@dataclass(frozen=True)
class ResizePlan:
    base: Bpe
    extended: Bpe
    kept: dict[int, int]
    """Old id to new id."""
    rows: int
    vocab_method: str
    descriptions: Mapping[str, str] = field(default_factory=dict)
    """Of new special tokens."""

    @property
    def renumbers(self) -> bool:
        return self.vocab_method in RENUMBERING

    def is_special(self, token_id: int) -> bool:
        """Whether it is a special token that the base lacks."""
        token = self.extended.added.get(token_id)
        return bool(token and token["special"] and token["content"] not in self.base.ids)

    def starting_with(self, tokens: Sequence[str]) -> "ResizePlan":
        """For running the model: `tokens` are what its base is given before plain text."""
        base, extended = (Bpe(bpe.files.starting_with(tokens)) for bpe in (self.base, self.extended))
        return replace(self, base=base, extended=extended)

    @cached_property
    def text_encoder(self) -> TextEncoder:
        return TextEncoder(self.extended.files, set(self.new_ids))

    @cached_property
    def old_ids(self) -> Tensor:
        return torch.tensor(list(self.kept))

    @cached_property
    def kept_ids(self) -> Tensor:
        return torch.tensor(list(self.kept.values()))

    @cached_property
    def new_ids(self) -> list[int]:
        return sorted(set(range(len(self.extended.tokens))) - set(self.kept.values()))

    @property
    def padding_ids(self) -> range:
        return range(len(self.extended.tokens), self.rows)

    @cached_property
    def subtokens(self) -> list[list[int]]:
        """For each new token, the ids of the unpruned base that spell it or, for a special token, its description."""
        specials = {i: self.extended.tokens[i] for i in self.new_ids if self.is_special(i)}
        texts = [f" {text}" if (text := self.descriptions.get(token)) else token for token in specials.values()]
        described = dict(zip(specials, self.base.files.encode(texts), strict=True))
        # One of the base's own, which only lacked an embedding, has nothing to describe it.
        described |= {i: [] for i in set(self.new_ids) - set(specials) if self.extended.added.get(i, {}).get("special")}
        return [
            described[i] if i in described else self.base.subtokens(self.extended.token_bytes[i]) for i in self.new_ids
        ]

    @cached_property
    def first_subtokens(self) -> Tensor:
        """By our id, the base's. A kept token is its own."""
        ids = torch.zeros(len(self.extended.tokens), dtype=torch.long)
        ids[self.kept_ids] = self.old_ids
        ids[self.new_ids] = torch.tensor([own[0] if own else 0 for own in self.subtokens], dtype=torch.long)
        return ids


def make_plan(
    base: Bpe, extended: Bpe, remap: dict[int, int] | None, base_rows: int, multiple: int, vocab_method: str
) -> ResizePlan:
    base_size, size = len(base.tokens), len(extended.tokens)
    rowless = range(base_rows, base_size)
    rowless_are_special = len(rowless) <= MAX_ROWLESS and all(base.added.get(i, {}).get("special") for i in rowless)
    if not rowless_are_special or not is_padding(base_rows, base_size):
        raise UserError(
            f"{base.files.name} has {base_rows:,} embeddings, but its tokenizer has {base_size:,} tokens "
            f"(row_count_mismatch){f', so {base.tokens[base_rows]!r} has none' if rowless else ''}. "
            "Put the tokenizer that the model was trained with beside it."
        )
    if remap is None and size <= base_size:
        raise UserError(
            f"{extended.files.name} has {size:,} tokens, no more than the base's {base_size:,}, so there is nothing "
            "to add. Point extended_tokenizer at what `tokext extend` wrote for this base."
        )
    kept = {i: i for i in range(base_size)} if remap is None else remap
    rerun = f"Run `tokext extend` again with model_id={base.files.name}."
    for old, new in kept.items():
        if not (0 <= old < base_size and 0 <= new < size):
            raise UserError(f"{ID_REMAP} of {extended.files.name} maps {old} to {new}, which is out of range. {rerun}")
        if base.tokens[old] != extended.tokens[new]:
            raise UserError(
                f"{extended.files.name} was not made from this base (row_count_mismatch): the base's token {old} is "
                f"{base.tokens[old]!r}, but its own token {new} is {extended.tokens[new]!r}. {rerun}"
            )
    for old, token in base.added.items():
        if old not in kept and vocab_method != "replace" and not is_reserved(token["content"]):
            raise UserError(
                f"{base.files.name} uses id {old} for {token['content']}, and {extended.files.name} has given that "
                f"token up. {rerun}"
            )
    if not kept or (len(kept) == size and vocab_method != "trim"):
        raise UserError(f"{ID_REMAP} of {extended.files.name} keeps no token, or leaves none new. {rerun}")
    if rowless:
        warn(
            f"the base has no embedding for its special token(s) {', '.join(base.tokens[base_rows:])}; "
            "they get new ones."
        )
        kept = {old: new for old, new in kept.items() if old < base_rows}
    needed = size if vocab_method in RENUMBERING else max(size, base_rows)
    return ResizePlan(
        base, extended, kept, needed if vocab_method == "swap" else -(-needed // multiple) * multiple, vocab_method
    )
