"""Reads a user's own tests: prompts or conversations, each with what is expected of the reply, if anything is."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Number
from pathlib import Path
from typing import Any

from tokext_assets.config.sources import Source
from tokext_assets.corpus.chat_rows import ChatRow, conversation_of
from tokext_assets.corpus.columns import WHOLE_TEST, matching_column
from tokext_assets.corpus.formats import format_of, read_values
from tokext_assets.corpus.tally import Tally
from tokext_assets.corpus.turns import BadRowError, parsed
from tokext_assets.tokenizer.conversation import Conversation, functions_called
from tokext_assets.tokenizer.thoughts import split_thought
from tokext_assets.utils.errors import UserError

MAX_PROMPTS = 10_000
KEY = "abilities.prompts"
_SHAPE = (
    "Give a JSON Lines, JSON, CSV or Parquet file whose rows each have `prompt` or `messages`, and, where you know the "
    "answer, `expected` or a last turn of the assistant's."
)
_LIKE_EXPECTED = re.compile("exp[ae]ct|answer|target|reference|ideal|gold|truth", re.IGNORECASE)
_UNANSWERED = "zqunansweredqz"


@dataclass(frozen=True)
class OwnTest:
    """At most one of its three expectations is given. With none, the base's reply is the measure."""

    place: str
    asked: Conversation
    expected: Sequence[str] = ()
    calls: Sequence[dict[str, Any]] = ()
    reply: str = ""


def read_tests(path: Path) -> list[OwnTest]:
    """A row that cannot be used is refused, not skipped: it was written to be asked."""
    tally, tests = Tally(), list[OwnTest]()
    for row in values_of(path, WHOLE_TEST, KEY, _SHAPE, tally):
        if row == "" or (isinstance(row, dict) and not any(map(_is_filled, row.values()))):
            continue
        if len(tests) == MAX_PROMPTS:
            raise UserError(f"{KEY}: {path} holds over {MAX_PROMPTS:,} rows, which is the limit. Keep a sample.")
        try:
            tests.append(_test(row, f"test {len(tests) + 1:,} of {path}"))
        except BadRowError as error:
            raise UserError(f"{path}: test {len(tests) + 1:,} is one of the rows that {error}. {_SHAPE}") from error
    if tally.unparsable_at:
        raise UserError(f"{tally.unparsable_at[0]} cannot be parsed. {_SHAPE}")
    if not tests:
        raise UserError(f"{path} holds no prompt. {_SHAPE}")
    return tests


def values_of(path: Path, name: str, key: str, shape: str, tally: Tally) -> Iterator[Any]:
    """Of the column `name` in a file that the setting `key` names. `shape` says what it should hold."""
    if not path.is_file():
        raise UserError(f"{key}: {path} is not a file. {shape}")
    try:
        if (file_format := format_of(path, Source(path=str(path)))) == "text":
            raise UserError(f"{path} is plain text.")
        yield from read_values(path, file_format, name, tally)
    except UserError as error:
        # The readers go on to advise keys that only a corpus has.
        raise UserError(f"{key}: {str(error).rpartition('. ')[0] or str(error)[:-1]}. {shape}") from error


def _test(row: Any, place: str) -> OwnTest:
    if not isinstance(row, dict):
        raise BadRowError("are no object with named fields")
    names, chat = list(map(str, row)), ChatRow.of(row)
    column = matching_column(names, "expected")
    given = parsed(row[column]) if column else None
    answers = (
        [_text(each) for each in (given if isinstance(given, list) else [row[column]])] if _is_filled(given) else []
    )
    if not all(answers):
        raise BadRowError("have an `expected` that is neither a text nor a list of texts")
    try:
        whole = conversation_of(chat)
    except BadRowError:  # A prompt alone is no conversation to train on, but is one to ask.
        whole = conversation_of(ChatRow(chat | {"completion": _UNANSWERED}))
    *asked, last = whole.turns
    if last["role"] != "assistant":
        asked, last = whole.turns, {"content": _UNANSWERED}
    if not any(turn["role"] == "user" for turn in asked):
        raise BadRowError("have no prompt")
    asked[-1] = asked[-1] | {"content": asked[-1]["content"].strip()}
    test = OwnTest(place, whole.with_turns(asked), answers)
    if answers:
        return test
    if calls := functions_called(last):
        return replace(test, calls=calls)
    if last["content"] != _UNANSWERED and (reply := split_thought(last["content"])[1].strip()):
        return replace(test, reply=reply)
    # Judged against the base's reply instead, a forgotten or misnamed answer would pass unnoticed.
    if column and row[column] is not None:
        raise BadRowError("have a blank `expected`")
    if misnamed := [name for name in names if name != column and _LIKE_EXPECTED.search(name)]:
        raise BadRowError(f"have `{misnamed[0][:40]}`, which tokext reads only under the name `expected`")
    return test


def _is_filled(value: Any) -> bool:
    return value is not None and value == value and bool(str(value).strip())


def _text(value: Any) -> str:
    return str(value).strip() if isinstance(value, str | Number) else ""
