"""Reads a user's chat rows."""

from collections.abc import Iterator
from pathlib import Path

from tokext_assets.corpus.chat import UNREAD_PARTS, Conversation, as_chat
from tokext_assets.corpus.prompts import column_of
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import warn

MAX_CONVERSATIONS = 5_000_000
_KEY = "adapt.chat_rows"
ROLES = ("system", "developer", "user", "assistant", "tool")
_SHAPE = (
    "Give a JSON Lines, JSON, CSV or Parquet file whose rows each have `messages`: a list of turns, each with text as "
    f"its `content` and one of {', '.join(ROLES)} as its `role`. One must be the assistant's."
)


def read_conversations(path: Path) -> Iterator[Conversation]:
    number, partial = 0, 0
    for value in column_of(path, "messages", _KEY, _SHAPE, MAX_CONVERSATIONS):
        if value == "":
            continue
        number += 1
        if (chat := as_chat(value)) is None or (chat.is_whole and not is_teachable(chat.turns)):
            raise UserError(f"{_KEY}: row {number:,} of {path} is not a conversation. {_SHAPE}")
        partial += not chat.is_whole
        if chat.is_whole:
            yield chat.turns
    if not number:
        raise UserError(f"{_KEY}: {path} holds no conversation. {_SHAPE}")
    found = f"{_KEY}: {partial:,} of {number:,} rows of {path} have {UNREAD_PARTS}, which tokext does not read."
    if partial == number:
        raise UserError(f"{found} {_SHAPE}")
    if partial:
        warn(f"{found} They are not trained on.")


def is_teachable(turns: Conversation) -> bool:
    return {"assistant"} <= {turn["role"] for turn in turns} <= set(ROLES)
