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
    joined,
    parsed,
    require_within_limits,
    tools_of,
    turns_of,
)
from tokext_assets.tokenizer.chat_template import THINKING_SWITCHES
from tokext_assets.tokenizer.conversation import THOUGHT, Conversation, Turn

MAX_TURNS = 2000
"""Each reply is rendered with all the turns before it, so the work grows with the square of their number."""
CHAT_COLUMNS = ("messages", "conversations", "conversation")
_PROMPTS = ("instruction", "prompt", "question", "query", "input")
_REPLIES = ("chosen", "preferred_output", "completion", "output", "response", "answer", "choices")
_REQUESTS = ("request", "input")
_SYSTEMS = ("system", "system_prompt", "system_message")
_THOUGHTS = (THOUGHT, "reasoning", "thinking")
_WHY_IT_STOPPED = ("finish_reason", "stop_reason", "done_reason")
_SETTINGS_OF_THOUGHT = ("on", "off", "true", "false", "none", "low", "medium", "high")
"""Some data sets have one of these in such a column, and the thought in the reply."""
_MEDIA = ("images", "image", "audios", "audio", "videos", "video")
_VARIABLES = ("enable_thinking", "reasoning_effort")
_BESIDE = (
    "context",
    "history",
    "tools",
    "functions",
    "tool_calls",
    "documents",
    "chat_template_kwargs",
    "label",
    "kto_tag",
)
COLUMNS = frozenset(
    (
        *CHAT_COLUMNS,
        *_PROMPTS,
        *_REPLIES,
        *_SYSTEMS,
        *_THOUGHTS,
        *_MEDIA,
        *_VARIABLES,
        *_BESIDE,
        *_REQUESTS,
        *_WHY_IT_STOPPED,
    )
)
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
    has_pair = not named.keys().isdisjoint((*_PROMPTS, *_REQUESTS)) and not named.keys().isdisjoint(_REPLIES[:-1])
    return next(
        (
            named[name]
            for name in (*CHAT_COLUMNS, "chosen", *((*_PROMPTS, *_REQUESTS) if has_pair else ()))
            if name in named
        ),
        None,
    )


def conversation_of(row: ChatRow) -> Conversation:
    """Raises `BadRowError`."""
    row = ChatRow.of(orjson.loads(as_json(row)))  # Each reader has types of its own.
    if isinstance(request := parsed(row.get(name := _first(row, _REQUESTS))), dict) and "messages" in request:
        row = ChatRow.of(row | {name: None} | request)
    asked, reply = _with_reply(row, _asked(row))
    if not (asked or _first(row, CHAT_COLUMNS)):
        raise BadRowError("have no prompt")
    if len(asked) + len(reply) > MAX_TURNS:
        raise BadRowError(f"have over {MAX_TURNS:,} turns")
    if not (turns := joined([*asked, *_as_the_row_says(row, reply)])):
        raise BadRowError("have no turns")
    if name := _first(row, _SYSTEMS):
        parts = parsed(row[name])
        are_parts = isinstance(parts, list) and all(isinstance(part, dict) and "text" in part for part in parts)
        system = turns_of({"role": "system", "content": parts if are_parts else row[name]})[-1]
        if not any(turn["role"] == "system" and turn["content"] == system["content"] for turn in turns):
            turns.insert(0, system)
    tools, documents = tools_of(row.get("tools", row.get("functions"))), documents_of(row.get("documents"))
    conversation = Conversation(turns, tools, documents, _variables(row))
    require_within_limits(conversation.as_row())
    if _first(row, _MEDIA):
        raise NotOnlyTextError
    return conversation


def _with_reply(row: ChatRow, turns: list[Turn]) -> tuple[list[Turn], list[Turn]]:
    """What comes before the row's last reply; and that reply, which is several turns if it calls tools."""
    name, has_reply = _first(row, _REPLIES), bool(turns) and turns[-1]["role"] == "assistant"
    if name and not (has_reply and name in ("output", "answer")):  # Beside a whole chat, those only judge it.
        # A model may be asked to write JSON that looks like turns.
        reply = _reply(name, row[name], takes_turns=name == "chosen" or not isinstance(row[name], str) or _is_chat(row))
        if any(turn["role"] == "user" for turn in reply) and reply[0]["role"] != "assistant":  # It repeats the prompt.
            turns = [*(turn for turn in turns if turn["role"] == "system" != reply[0]["role"]), *reply]
        elif has_reply and name != "chosen" and reply[-1]["content"] not in turns[-1]["content"]:
            raise BadRowError(f"end with a reply, and have another as their `{name}`")
        elif not has_reply or name == "chosen":
            turns = [*(turns[:-1] if has_reply else turns), *reply]
    elif "tool_calls" in row and not has_reply:
        turns = [*turns, {"role": "assistant", "content": ""}]
    elif not _first(row, CHAT_COLUMNS):
        raise BadRowError("have no reply")
    start = max((i + 1 for i, turn in enumerate(turns) if turn["role"] not in ("assistant", "tool")), default=0)
    return turns[:start], turns[start:]


def _is_chat(row: ChatRow) -> bool:
    return bool(_first(row, CHAT_COLUMNS)) or are_turns(parsed(row.get(_first(row, _PROMPTS))))


def _as_the_row_says(row: ChatRow, reply: list[Turn]) -> list[Turn]:
    if reply and (last := reply[-1])["role"] == "assistant":
        thought = row.get(_first(row, _THOUGHTS))
        if isinstance(thought, str) and thought.lower() not in _SETTINGS_OF_THOUGHT:
            last.setdefault(THOUGHT, thought)
        if "tool_calls" in row and not any("tool_calls" in turn for turn in reply):
            reply[-1:] = turns_of(last | {"tool_calls": row["tool_calls"]})
        if _is_cut_off(row):
            reply[-1]["weight"] = 0
    # KTO's mark of a bad reply. Beside other columns, a label of 0 may be the name of a class.
    label = row.get("kto_tag", row.get("label"))
    if str(label).lower() == "false" or (is_off(label) and ("completion" in row or "kto_tag" in row)):
        return [turn | {"weight": 0} if turn["role"] == "assistant" else turn for turn in reply]
    return reply


def _is_cut_off(fields: dict[str, Any]) -> bool:
    """Such a reply would teach the model to stop too soon."""
    return any(fields.get(key) in ("length", "max_tokens", "content_filter") for key in _WHY_IT_STOPPED)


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
    texts = [row[key] for key in (*_PROMPTS, "context") if key in row]
    if not all(isinstance(text, str | int | float) for text in texts):
        raise BadRowError("have a prompt that is neither text nor a list of turns")
    parts = list(dict.fromkeys(map(str, texts)))
    is_put_together = "prompt" in row and all(part in str(row["prompt"]) for part in parts)
    whole = str(row["prompt"]) if is_put_together else "\n\n".join(parts)
    return [*_history(parsed(row.get("history", []))), {"role": "user", "content": whole}]


def _history(history: Any) -> list[Turn]:
    if are_turns(history):
        return _turns(history)
    if not (isinstance(history, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in history)):
        raise BadRowError("have a history that is no list of turns, or of prompts with their replies")
    return _turns(Conversation.alternating(*(text for pair in history for text in pair)).turns)


def _reply(name: str, given: Any, takes_turns: bool) -> list[Turn]:
    reply = parsed(given)
    if name in ("response", "choices") and (answer := _of_a_server({name: reply} if name == "choices" else reply)):
        return answer
    if takes_turns and are_turns(listed := [reply] if isinstance(reply, dict) else reply):
        return _turns(listed)
    if isinstance(given, str) and _TRANSCRIPT.match(given):  # As Anthropic's preference pairs are.
        _, *parts = _TRANSCRIPT.split(given)
        return _turns({"role": role, "content": text} for role, text in zip(parts[::2], parts[1::2], strict=True))
    if name == "choices":
        raise BadRowError("have choices with no message")
    return turns_of({"role": "assistant", "content": given})


def _of_a_server(answer: Any) -> list[Turn]:
    """As OpenAI's, Anthropic's or Ollama's protocol has it. Nothing if it is no such answer."""
    if (isinstance(answer, str) and answer.startswith("data: {")) or (isinstance(answer, dict) and answer.get("error")):
        raise BadRowError("have an error or a raw stream as their response")
    if isinstance(answer, dict) and isinstance(choices := answer.get("choices"), list) and choices:
        answer = choices[0]
    if not (isinstance(answer, dict) and are_turns([message := answer.get("message", answer)])):
        return []
    untaught = {"weight": 0} if _is_cut_off(answer) else {}
    return [turn | untaught for turn in turns_of(message)]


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
