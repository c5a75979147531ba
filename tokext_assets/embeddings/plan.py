"""Which rows are kept, where they go, and which are new. Works by id: tokens, `vocab_size` and rows all differ."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from tokext_assets.errors import UserError
from tokext_assets.files import read_json
from tokext_assets.formats.bpe import Bpe
from tokext_assets.formats.token_ids import ID_REMAP
from tokext_assets.notices import warn

MAX_ROWLESS = 4
"""The text-only Gemma 3 models have no row for their tokenizer's image token."""
MAX_PADDING_ROWS = 2048
"""Or a twentieth of the vocabulary, if more. Beyond that, the model was trained with some other tokenizer."""


@dataclass(frozen=True)
class Plan:
    base: Bpe
    extended: Bpe
    kept: dict[int, int]
    """Old id to new id."""
    rows: int
    replaces: bool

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
    def pieces(self) -> list[list[int]]:
        """For each new token, the ids of the unpruned base that spell it; none for a special token."""
        special = {i for i, token in self.extended.added.items() if token["special"]}
        return [[] if i in special else self.base.pieces(self.extended.token_bytes[i]) for i in self.new_ids]


def read_remap(folder: Path, arm: str) -> dict[int, int] | None:
    path = folder / ID_REMAP
    if arm != "replace":
        if path.is_file():
            raise UserError(
                f"{folder} holds {ID_REMAP}, so replace made it and its ids have moved (replace_tokenizer_rejected). "
                "Set arm=replace."
            )
        return None
    if not path.is_file():
        raise UserError(f"arm=replace needs {path}, which is missing. For a tokenizer of add or expand, set arm=add.")
    try:
        return {int(old): int(new) for old, new in read_json(path).items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise UserError(f"{path} must map old ids to new ids. Run `tokext extend` again.") from error


def make_plan(base: Bpe, extended: Bpe, remap: dict[int, int] | None, base_rows: int, multiple: int) -> Plan:
    base_size, size = len(base.tokens), len(extended.tokens)
    rowless = range(base_rows, base_size)
    rowless_are_special = len(rowless) <= MAX_ROWLESS and all(base.added.get(i, {}).get("special") for i in rowless)
    if not rowless_are_special or base_rows - base_size > max(MAX_PADDING_ROWS, base_size // 20):
        raise UserError(
            f"{base.files.name} has {base_rows:,} embedding rows, but its tokenizer has {base_size:,} tokens "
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
    if not kept or len(kept) == size:
        raise UserError(f"{ID_REMAP} of {extended.files.name} keeps no token, or leaves none new. {rerun}")
    if rowless:
        warn(f"the base has no row for its special token(s) {', '.join(base.tokens[base_rows:])}; they get new rows.")
        kept = {old: new for old, new in kept.items() if old < base_rows}
    needed = size if remap is not None else max(size, base_rows)
    return Plan(base, extended, kept, -(-needed // multiple) * multiple, replaces=remap is not None)
