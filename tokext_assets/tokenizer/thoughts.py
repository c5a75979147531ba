"""The marks between which reasoning models write their thoughts."""

import re
from typing import NamedTuple

THOUGHT_TOKENS = 1024
"""The room that a model gets for a thought which it cannot be asked to leave out."""


class Marks(NamedTuple):
    start: str
    end: str


MARKS = (
    Marks("<think>", "</think>"),
    Marks("<seed:think>", "</seed:think>"),
    Marks("<mm:think>", "</mm:think>"),
    Marks("<think:opensource>", "</think:opensource>"),
    Marks("[THINK]", "[/THINK]"),
    Marks("◁think▷", "◁/think▷"),
    Marks("<|START_THINKING|>", "<|END_THINKING|>"),
    Marks("<|channel>thought", "<channel|>"),
    Marks("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
    Marks("<|think|>", "<|content|>"),
    Marks("Here are my reasoning steps:", "[BEGIN FINAL RESPONSE]"),
)
_EMPTY = re.compile("|".join(rf"\s*(?:{re.escape(start)})?\s*{re.escape(end)}\s*" for start, end in MARKS))
_LONE_END = re.compile(r"\n</think>|</think>\n")
_TRAILING = re.compile(rf"(?:(?:{'|'.join(re.escape(mark) for marks in MARKS for mark in marks)})\s*)+$")


def named_in(template: str) -> Marks | None:
    """One that only cuts old thoughts names only `</think>`."""
    return next((m for m in MARKS if m.end in template and (m.start in template or m == MARKS[0])), None)


def end_of_empty(reply: str) -> int:
    """Where the reply goes on, after a thought with nothing in it."""
    return found.end() if (found := _EMPTY.match(reply)) else 0


def without_trailing_marks(prompt: str) -> str:
    return _TRAILING.sub("", prompt)


def opened_by(prompt: str) -> Marks | None:
    """Some templates start the thought for the model."""
    end = prompt[-100:].rstrip()
    return next((marks for marks in MARKS if end.endswith(marks.start)), None)


def leading(reply: str) -> Marks | None:
    start = reply.lstrip()
    return next((marks for marks in MARKS if start.startswith(marks.start)), None)


def split_thought(reply: str) -> tuple[str, str]:
    """The thought that a reply starts with, if any, and the rest."""
    # A log lacks the first mark if the prompt held it.
    marks = leading(reply) or (MARKS[0] if MARKS[0].start not in reply and _LONE_END.search(reply) else None)
    if not marks or marks.end not in reply:
        return "", reply
    thought, _, rest = reply.partition(marks.end)
    return thought.lstrip().removeprefix(marks.start).strip(), rest.lstrip()


def answer_in(prompt: str, reply: str) -> str:
    """Nothing, if the thought never ends."""
    marks = opened_by(prompt) or leading(reply)
    return reply.partition(marks.end)[2] if marks else reply
