"""Rewrites the token ids that configs and post-processors hold, after a vocabulary was renumbered."""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from tokext_assets.utils.errors import UserError

ID_REMAP = "id_remap.json"
RENUMBERING = ("replace", "trim")
"""The methods that move the ids of the base's tokens."""

NewId = Callable[[int], int | None]
"""From an old id to the new id of the same string, or None if the string is gone."""

_HOLDS_IDS = re.compile(
    r"tokens?_?(ids?|index|indexes|indices|idx)(_|$)|(^|_)(pad|padding|bos|eos|eod|unk|sep|mask)_(ids?|idx|index)$"
    r"|^(bad_words_ids|force_words_ids|lang_to_id|task_to_id|vocabulary_map)$"
)
_NAMES_ONE = re.compile(r"(_ids?|_token|_tokens|_index|_idx)$")
_MAY_HOLD_IDS = re.compile(r"token|offset|(_ids?|_index|_idx)$")
_COUNTS = re.compile(r"(^|_)(num|max|min|n|per|size|length|len|count|budget|layers?)(_|$)")


@dataclass
class IdRewriter:
    new_id: NewId
    special_ids: Container[int] = ()
    rows: int | None = None
    """Of the language model. A block with another `vocab_size`, such as a codec's, has ids of its own."""
    doubtful: list[str] = field(default_factory=list)
    """The settings that were left alone, and that name another token now if they are ids."""

    def config(self, block: Any, path: str = "", own_size: int = 0) -> Any:
        if isinstance(block, list):
            return [self.config(item, path, own_size) for item in block]
        if not isinstance(block, dict):
            return block
        if path and self.rows and type(size := block.get("vocab_size")) is int:
            own_size = 0 if size == self.rows else size
        return {key: self._value(str(key), value, f"{path}{key}", own_size) for key, value in block.items()}

    def _value(self, key: str, value: Any, path: str, own_size: int) -> Any:
        if key.endswith("suppress_tokens") and isinstance(value, list):
            return [found for old in value if (found := self.new_id(old)) is not None]
        if key == "sequence_bias" and isinstance(value, list):
            return [[remap_ids(path, ids, self.new_id), bias] for ids, bias in value]
        if key == "forced_decoder_ids" and isinstance(value, list):
            return [[position, remap_ids(path, old, self.new_id)] for position, old in value]
        numbers, counts = _numbers(value), _COUNTS.search(key)
        if not numbers or (isinstance(value, dict) and not _HOLDS_IDS.search(key)):
            return self.config(value, f"{path}.", own_size)
        named = _HOLDS_IDS.search(key) or (
            _NAMES_ONE.search(key) and not counts and all(n in self.special_ids for n in numbers)
        )
        if named and min(numbers) >= own_size:
            return remap_ids(path, value, self.new_id)
        if named and max(numbers) < own_size:
            return value
        if _MAY_HOLD_IDS.search(key) and not counts and any(self.new_id(number) != number for number in numbers):
            self.doubtful.append(f"{path} ({str(value)[:40]})")
        return self.config(value, f"{path}.", own_size)


def ids_in(config: Any, rows: int) -> set[int]:
    """The language model's ids that a config names. `rows` is its number of embeddings."""
    found: set[int] = set()

    def note(token_id: int) -> int:
        found.add(token_id)
        return token_id

    IdRewriter(note, rows=rows).config(config)
    return found


def as_ranges(ids: Iterable[int]) -> str:
    """Such as `3-9,12`. A report would otherwise list tens of thousands."""
    runs = ([i for _, i in run] for _, run in groupby(enumerate(sorted(ids)), lambda item: item[1] - item[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def from_ranges(ranges: str) -> list[int]:
    ends = (part.split("-") for part in ranges.split(",") if part)
    return [i for end in ends for i in range(int(end[0]), int(end[-1]) + 1)]


def new_ids_of(report: Mapping[str, Any], key: str = "new_ids") -> list[int]:
    """Of a tokenizer's summary or a checkpoint's report. One that does not list them has them last."""
    if key in report:
        return from_ranges(report[key])
    size = report.get("final_vocab_size") or report.get("vocab_size", 0)
    return list(range(size - report.get("tokens_spliced", report.get("new_rows", 0)), size))


def _numbers(value: Any) -> list[int]:
    if isinstance(value, list | tuple | dict):
        return [number for item in (value.values() if isinstance(value, dict) else value) for number in _numbers(item)]
    return [value] if type(value) is int and value >= 0 else []


def remap_config(config: Any, new_id: NewId) -> Any:
    return IdRewriter(new_id).config(config)


def remap_ids(key: str, value: Any, new_id: NewId) -> Any:
    if isinstance(value, list | tuple):
        return [remap_ids(key, item, new_id) for item in value]
    if isinstance(value, dict):
        return {name: remap_ids(key, item, new_id) for name, item in value.items()}
    if type(value) is not int or value < 0:
        return value
    if (found := new_id(value)) is None:
        raise UserError(f"the base's {key} names token {value}, which was removed. Use add, or drop that setting.")
    return found


def remap_post_processor(processor: dict[str, Any] | None, new_id: NewId) -> dict[str, Any] | None:
    if not processor:
        return processor
    changed: dict[str, Any] = {}
    if "processors" in processor:
        changed["processors"] = [remap_post_processor(step, new_id) for step in processor["processors"]]
    if "special_tokens" in processor:
        changed["special_tokens"] = {
            name: special | {"ids": remap_ids("post-processor", special["ids"], new_id)}
            for name, special in processor["special_tokens"].items()
        }
    for role in {"sep", "cls"} & processor.keys():
        changed[role] = [processor[role][0], remap_ids("post-processor", processor[role][1], new_id)]
    return processor | changed
