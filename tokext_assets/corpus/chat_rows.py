"""The layouts of a row that holds a conversation: which columns make one, and how they are put together."""

import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import orjson

from tokext_assets.corpus.turns import (
    BadRowError,
    NotOnlyTextError,
    are_turns,
    documents_of,
    fields_of,
    is_off,
    parsed,
    require_shallow,
    tools_of,
    turns_of,
)
from tokext_assets.tokenizer.chat_template import THINKING_SWITCHES
from tokext_assets.tokenizer.conversation import THOUGHT, Conversation, Turn

MAX_TURNS = 2000
"""Each reply is rendered with all the turns before it, so the work grows with the square of their number."""
CHAT_COLUMNS = ("messages", "conversations", "conversation")
_PROMPTS = ("instruction", "prompt", "question", "query", "input")
_REPLIES = ("chosen", "completion", "output", "response", "answer")
_SYSTEMS = ("system", "system_prompt", "system_message")
_THOUGHTS = (THOUGHT, "reasoning")
_SETTINGS_OF_THOUGHT = ("on", "off", "true", "false", "none", "low", "medium", "high")
"""Some data sets have one of these in such a column, and the thought in the reply."""
_MEDIA = ("images", "image", "audios", "audio", "videos", "video")
_VARIABLES = ("enable_thinking", "reasoning_effort")
_BESIDE = ("context", "history", "tools", "functions", "documents", "chat_template_kwargs", "label")
COLUMNS = frozenset((*CHAT_COLUMNS, *_PROMPTS, *_REPLIES, *_SYSTEMS, *_THOUGHTS, *_MEDIA, *_VARIABLES, *_BESIDE))
_RESERVED = {"messages", "conversations", "chat_template", "add_generation_prompt", "tools", "documents"}
_RESERVED |= {"continue_final_message", "return_assistant_tokens_mask"}
_TRANSCRIPT = re.compile(r"\n\n(Human|Assistant): ?")


class ChatRow(dict[str, Any]):
    """Those columns of a row that may say something of its conversation, in lower case."""

    @classmethod
    def of(cls, record: dict[Any, Any]) -> "ChatRow":
        named = ((str(key).strip().lower(), value) for key, value in record.items())
        return cls((key, value) for key, value in named if key in COLUMNS and _is_given(value))


def main_column(columns: Iterable[str]) -> str | None:
    """None unless these columns make a conversation."""
    named = {column.strip().lower(): column for column in columns}
    has_pair = not named.keys().isdisjoint(_PROMPTS) and not named.keys().isdisjoint(_REPLIES)
    return next(
        (named[name] for name in (*CHAT_COLUMNS, "chosen", *(_PROMPTS if has_pair else ())) if name in named), None
    )


def conversation_of(row: ChatRow) -> Conversation:
    """Raises `BadRowError`."""
    row = ChatRow.of(orjson.loads(as_json(row)))  # Each reader has types of its own.
    turns = _asked(row)
    if (name := _first(row, _REPLIES)) and (name == "chosen" or not turns or turns[-1]["role"] != "assistant"):
        reply = _reply(row[name])
        # The chosen side of a pair often repeats the prompt.
        is_whole = any(turn["role"] == "user" for turn in reply) and reply[0]["role"] != "assistant"
        turns = reply if is_whole else [*_without_reply(turns), *reply]
    elif not _first(row, CHAT_COLUMNS):
        raise BadRowError("have no reply")
    if all(turn["role"] == "assistant" for turn in turns) and not _first(row, CHAT_COLUMNS):
        raise BadRowError("have no prompt")
    if not turns:
        raise BadRowError("have no turns")
    if len(turns) > MAX_TURNS:
        raise BadRowError(f"have over {MAX_TURNS:,} turns")
    if (last := turns[-1])["role"] == "assistant":
        if isinstance(thought := row.get(_first(row, _THOUGHTS)), str) and thought.lower() not in _SETTINGS_OF_THOUGHT:
            last.setdefault(THOUGHT, thought)
        if str(row.get("label")).lower() == "false":  # KTO's mark of a bad reply.
            last["weight"] = 0
    if name := _first(row, _SYSTEMS):
        parts = parsed(row[name])
        are_parts = isinstance(parts, list) and all(isinstance(part, dict) and "text" in part for part in parts)
        system = turns_of({"role": "system", "content": parts if are_parts else row[name]})[-1]
        if not any(turn["role"] == "system" and turn["content"] == system["content"] for turn in turns):
            turns.insert(0, system)
    tools, documents = tools_of(row.get("tools", row.get("functions"))), documents_of(row.get("documents"))
    conversation = Conversation(turns, tools, documents, _variables(row))
    require_shallow(conversation.as_row())
    if _first(row, _MEDIA):
        raise NotOnlyTextError
    return conversation


def _is_given(value: Any) -> bool:
    is_nan = isinstance(value, float) and math.isnan(value)
    is_blank = isinstance(value, str) and not value.strip()
    return not (value is None or is_blank or is_nan or (isinstance(value, list) and not value))


def _first(row: ChatRow, names: Iterable[str]) -> str:
    return next((name for name in names if name in row), "")


def _asked(row: ChatRow) -> list[Turn]:
    if name := _first(row, CHAT_COLUMNS):
        if not isinstance(turns := parsed(row[name]), list):
            raise BadRowError(f"have no list of turns as their `{name}`")
        return _turns(turns)
    if not (name := _first(row, _PROMPTS)):
        return []
    if are_turns(prompt := parsed(row[name])):
        return _turns(prompt)
    # Alpaca's `input` is what the instruction is about.
    texts = [row[key] for key in dict.fromkeys((name, "input", "context")) if key in row]
    if not all(isinstance(text, str | int | float) for text in texts):
        raise BadRowError("have a prompt that is neither text nor a list of turns")
    return [*_history(parsed(row.get("history", []))), {"role": "user", "content": "\n\n".join(map(str, texts))}]


def _history(history: Any) -> list[Turn]:
    if are_turns(history):
        return _turns(history)
    if not (isinstance(history, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in history)):
        raise BadRowError("have a history that is no list of turns, or of prompts with their replies")
    return _turns(Conversation.alternating(*(text for pair in history for text in pair)).turns)


def _reply(given: Any) -> list[Turn]:
    reply = parsed(given)
    if isinstance(reply, dict) and isinstance(choices := reply.get("choices"), list) and choices:  # A server's answer.
        choice = fields_of(choices[0], "a choice")
        if choice.get("finish_reason") in ("length", "content_filter"):  # It would teach the model to stop too soon.
            return [turn | {"weight": 0} for turn in turns_of(choice.get("message"))]
        return turns_of(choice.get("message"))
    if are_turns(listed := [reply] if isinstance(reply, dict) else reply):
        return _turns(listed)
    if isinstance(given, str) and _TRANSCRIPT.match(given):  # As Anthropic's preference pairs are.
        _, *parts = _TRANSCRIPT.split(given)
        return _turns({"role": role, "content": text} for role, text in zip(parts[::2], parts[1::2], strict=True))
    return turns_of({"role": "assistant", "content": given})


def _without_reply(turns: list[Turn]) -> list[Turn]:
    return turns[:-1] if turns and turns[-1]["role"] == "assistant" else turns


def _turns(given: Iterable[Any]) -> list[Turn]:
    return [turn for each in given for turn in turns_of(each)]


def _variables(row: ChatRow) -> dict[str, Any]:
    given = fields_of(parsed(row.get("chat_template_kwargs", {})), "chat_template_kwargs")
    given = {name: row[name] for name in _VARIABLES if name in row} | given
    if taken := sorted(_RESERVED & given.keys()):
        raise BadRowError(f"set `{taken[0]}` in chat_template_kwargs")
    if switch := next((name for name in THINKING_SWITCHES if name in given), None):
        given |= dict.fromkeys(THINKING_SWITCHES, not is_off(given[switch]))
    return given


def text_beside_media(row: ChatRow) -> str:
    def texts(value: Any, key: str) -> Iterator[str]:
        if isinstance(value, str) and key in ("content", "value", "text", *_PROMPTS, *_REPLIES):
            yield value
        elif isinstance(value, dict | list):
            for name, item in value.items() if isinstance(value, dict) else ((key, item) for item in value):
                yield from texts(item, name)

    return "\n\n".join(filter(None, texts({name: parsed(value) for name, value in row.items()}, "")))


def as_json(row: dict[str, Any]) -> bytes:
    """In the form in which a column of text can hold a chat row. An image, or the like, becomes `true`."""
    try:
        return orjson.dumps(
            {"messages": None} | row,
            default=lambda value: float(value) if isinstance(value, Decimal) else True,
            option=orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY,
        )
    except TypeError as error:
        raise BadRowError(f"cannot be held as JSON ({error})") from error
