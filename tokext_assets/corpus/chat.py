"""Chat rows as documents. Whatever reads only text sees the turns one after another; the roles stay attached."""

import unicodedata
from contextlib import suppress
from typing import Any

import orjson

Conversation = list[dict[str, str]]

CHAT_COLUMNS = ("messages", "conversations")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}


class Chat(str):
    turns: Conversation

    def as_json(self) -> str:
        return orjson.dumps(self.turns).decode()


class Reply(str):
    """An assistant's turn."""

    earlier_turns: Conversation


def as_chat(value: Any) -> Chat | None:
    """From a list of turns in OpenAI's or ShareGPT's form, or from its JSON, as a CSV cell holds it."""
    with suppress(orjson.JSONDecodeError, AttributeError, KeyError, TypeError):
        listed = orjson.loads(value) if isinstance(value, str) else value
        if isinstance(listed, list) and (turns := list(map(_turn, listed))):
            chat = Chat("\n\n".join(turn["content"] for turn in turns if turn["content"]))
            chat.turns = turns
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


def _turn(given: dict[str, Any]) -> dict[str, str]:
    fields = {key.strip().lower(): value for key, value in given.items()}
    role = unicodedata.normalize("NFKC", fields.get("role") or fields["from"]).strip().rstrip(".:").lower()
    if not role:
        raise KeyError("role")
    content = fields.get("value") or fields["content" if "content" in fields else "value"] or ""
    # A list of parts may also hold images.
    parts = [content] if isinstance(content, str) else [part.get("text") or "" for part in content]
    return {"role": _SHAREGPT_ROLES.get(role, role), "content": "".join(parts)}
