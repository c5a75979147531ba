"""Conversations as documents. Whatever reads only text sees what is said, without the replies marked as bad."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import orjson

from tokext_assets.corpus.chat_rows import ChatRow, as_json, conversation_of
from tokext_assets.corpus.cleaning import content_hash
from tokext_assets.corpus.turns import BadRowError, are_turns, parsed
from tokext_assets.tokenizer.conversation import THOUGHT, Conversation, Turn, functions_called, strings_in
from tokext_assets.tokenizer.thoughts import split_thought

_STORED, _LIST = '{"messages":', re.compile(r"\[\s*\{")


class Chat(str):
    conversation: Conversation

    @classmethod
    def of(cls, conversation: Conversation) -> "Chat":
        # The rest of a tool is its schema.
        described = (text for text in strings_in(conversation.tools) if not text.isascii())
        said = (
            text
            for turn in conversation.turns
            if turn.get("weight") != 0
            for text in (turn.get(THOUGHT, ""), *_said_in(turn))
        )
        chat = cls("\n\n".join(filter(None, (*described, *strings_in(conversation.documents), *said))))
        chat.conversation = conversation
        return chat

    def as_json(self) -> str:
        return as_json(self.conversation.as_row()).decode()


class Reply(str):
    """The text of an assistant's turn."""

    asked: Conversation
    """Ends with that turn."""


def row_in(value: Any) -> ChatRow | None:
    """That a column of text holds, as a list of turns or through `as_json`. Other text may look like JSON too."""
    if isinstance(value, str) and value.startswith(_STORED) and isinstance(row := parsed(value), dict):
        return ChatRow.of(row)
    turns = parsed(value) if isinstance(value, str) and _LIST.match(value) else value
    return ChatRow(messages=turns) if are_turns(turns) else None


def as_chat(value: Any) -> Chat | None:
    with suppress(BadRowError):
        if row := row_in(value):
            return Chat.of(conversation_of(row))
    return None


def dialogue_text(document: str) -> str:
    """What the user and the assistant say to each other. The rest is often the same in all rows, and in English."""
    if not isinstance(document, Chat):
        return document
    turns = (
        turn
        for turn in document.conversation.turns
        if turn["role"] in ("user", "assistant") and turn.get("weight") != 0
    )
    return "\n\n".join(split_thought(text)[1] for turn in turns for text in _said_in(turn) if text) or document


def place_of(chat: Chat) -> str:
    """Where its row's number is no longer known."""
    return f"the one with {dialogue_text(chat)[:60]!r}"


def document_hash(document: str, cleaned: bytes) -> int:
    """Two chats with the same text differ if their tools, calls or untaught replies do."""
    if isinstance(document, Chat):
        calls = [function for turn in document.conversation.turns for function in functions_called(turn)]
        untaught = [turn for turn in document.conversation.turns if turn.get("weight") == 0]
        if calls or untaught or document.conversation.tools:
            cleaned += orjson.dumps([document.conversation.tools, calls, untaught])
    return content_hash(cleaned)


def reply_after(asked: Conversation, text: str) -> Reply:
    reply = Reply(text)
    reply.asked = asked
    return reply


def last_reply(document: str) -> str:
    """The document itself, unless it is a chat in which the assistant answers with text."""
    if isinstance(document, Chat):
        turns = (conversation := document.conversation).turns
        for number in reversed(conversation.taught_replies):
            if (text := split_thought(turns[number]["content"])[1]).strip():
                return reply_after(conversation.with_turns(turns[: number + 1]), text)
    return document


def _said_in(turn: Turn) -> Iterator[str]:
    yield turn["content"]
    for function in functions_called(turn):
        yield from strings_in(function["arguments"])
