"""Reads a user's chat rows."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from tokext_assets.corpus.prompts import column_of
from tokext_assets.errors import UserError

Conversation = list[dict[str, str]]

MAX_CONVERSATIONS = 5_000_000
_KEY = "adapt.chat_rows"
ROLES = ("system", "developer", "user", "assistant", "tool")
_SHAPE = (
    "Give a JSON Lines, JSON, CSV or Parquet file whose rows each have `messages`: a list of turns, each with text as "
    f"its `content` and one of {', '.join(ROLES)} as its `role`. One must be the assistant's."
)


def read_conversations(path: Path) -> Iterator[Conversation]:
    number = 0
    for value in column_of(path, "messages", _KEY, _SHAPE, MAX_CONVERSATIONS):
        if value == "":
            continue
        number += 1
        if not (turns := _turns(value)):
            raise UserError(f"{_KEY}: row {number:,} of {path} is not a conversation. {_SHAPE}")
        yield turns
    if not number:
        raise UserError(f"{_KEY}: {path} holds no conversation. {_SHAPE}")


def _turns(value: Any) -> Conversation | None:
    with suppress(orjson.JSONDecodeError, AttributeError, KeyError, TypeError):
        listed = orjson.loads(value) if isinstance(value, str) else value  # A CSV cell holds JSON.
        turns = [{key.strip().lower(): part for key, part in turn.items()} for turn in listed]
        turns = [{"role": turn["role"].strip().lower(), "content": turn["content"]} for turn in turns]
        roles = {turn["role"] for turn in turns}
        if all(isinstance(turn["content"], str) for turn in turns) and {"assistant"} <= roles <= set(ROLES):
            return turns
    return None
