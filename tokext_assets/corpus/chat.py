"""Chat rows as documents. Whatever reads only text sees the turns one after another; the roles stay attached."""

import unicodedata
from contextlib import suppress
from typing import Any

import orjson

Conversation = list[dict[str, str]]

CHAT_COLUMNS = ("messages", "conversations")
UNREAD_PARTS = "a tool call, an image or a turn with no content"
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}


class Chat(str):
    turns: Conversation
    is_whole: bool
    """False if a turn holds more than its text. Through a template, it would teach a reply with that part missing."""

    def as_json(self) -> str:
        return orjson.dumps(self.turns).decode()


class Reply(str):
    """An assistant's turn."""

    earlier_turns: Conversation


def as_chat(value: Any) -> Chat | None:
    """From a list of turns in OpenAI's or ShareGPT's form, or from its JSON, as a CSV cell holds it."""
    with suppress(orjson.JSONDecodeError, AttributeError, KeyError, TypeError):
        listed = orjson.loads(value) if isinstance(value, str) else value
        if isinstance(listed, list) and listed:
            turns, are_whole = zip(*map(_turn, listed), strict=True)
            chat = Chat("\n\n".join(turn["content"] for turn in turns if turn["content"]))
            chat.turns, chat.is_whole = list(turns), all(are_whole)
            return chat
    return None


def reply_after(earlier_turns: Conversation, text: str) -> Reply:
    reply = Reply(text)
    reply.earlier_turns = earlier_turns
    return reply


def last_reply(document: str) -> str:
    """The document itself, unless it is a chat in which the assistant answers."""
    for number, turn in reversed(list(enumerate(turns := getattr(document, "turns", [])))):
        if number and turn["role"] == "assistant" and turn["content"].strip():
            return reply_after(turns[:number], turn["content"])
    return document


def _turn(given: dict[str, Any]) -> tuple[dict[str, str], bool]:
    """With whether that is all of it."""
    fields = {key.strip().lower(): value for key, value in given.items()}
    role = unicodedata.normalize("NFKC", fields.get("role") or fields["from"]).strip().rstrip(".:").lower()
    if not role:
        raise KeyError("role")
    if calls := bool(role == "function_call" or fields.get("tool_calls") or fields.get("function_call")):
        fields.setdefault("content", None)
    content = fields.get("value") or fields["content" if "content" in fields else "value"]
    parts = [content] if isinstance(content, str | None) else [part.get("text") for part in content]
    turn = {"role": _SHAREGPT_ROLES.get(role, role), "content": "".join(filter(None, parts))}
    return turn, not calls and None not in parts
