"""A conversation, in the form of an OpenAI chat request. Learning, training, scoring and timing all use this type."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

Turn = dict[str, Any]
"""Has a `role` and, as text, a `content`. It may have `reasoning_content`, `tool_calls`, `tool_call_id`, `name`, a
`weight` of 0 if it is not to be taught, and whatever else its row gave it, for a template to read."""
THOUGHT = "reasoning_content"


@dataclass(frozen=True)
class Conversation:
    turns: list[Turn]
    tools: list[dict[str, Any]] = field(default_factory=list)
    documents: list[dict[str, Any]] = field(default_factory=list)
    variables: dict[str, Any] = field(default_factory=dict)
    """For the chat template, such as `enable_thinking`."""

    @classmethod
    def alternating(cls, *texts: str) -> "Conversation":
        """The user speaks first."""
        return cls([{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)])

    def with_turns(self, turns: list[Turn]) -> "Conversation":
        return replace(self, turns=turns)

    @property
    def replies(self) -> list[int]:
        """The numbers of the assistant's turns that answer something. A greeting has no request to be served for."""
        asked = next((i for i, turn in enumerate(self.turns) if turn["role"] in ("user", "tool")), len(self.turns))
        return [
            number
            for number, turn in enumerate(self.turns)
            if number > asked and turn["role"] == "assistant" and (turn.get("tool_calls") or turn["content"].strip())
        ]

    @property
    def taught_replies(self) -> list[int]:
        return [number for number in self.replies if self.turns[number].get("weight") != 0]

    def without_untaught(self) -> "Conversation":
        """Up to the last reply before any of weight 0. The same object, if there is none."""
        if not (untaught := set(self.replies).difference(self.taught_replies)):
            return self
        return self.with_turns(self.turns[: max((n + 1 for n in self.replies if n < min(untaught)), default=0)])

    def map_text(
        self, change: Callable[[str], str], of_assistant: Callable[[str], str] | None = None
    ) -> "Conversation":
        """Changes every string in it."""
        turns = [_mapped(t, (t["role"] == "assistant" and of_assistant) or change) for t in self.turns]
        return Conversation(turns, *(_mapped(part, change) for part in (self.tools, self.documents, self.variables)))

    def as_row(self) -> dict[str, Any]:
        beside = {"tools": self.tools, "documents": self.documents, "chat_template_kwargs": self.variables}
        return {"messages": self.turns} | {name: value for name, value in beside.items() if value}


def functions_called(turn: Turn) -> list[dict[str, Any]]:
    """Each has a `name` and `arguments`."""
    return [call["function"] for call in turn.get("tool_calls", ())]


def strings_in(value: Any) -> Iterator[str]:
    """Without the keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
