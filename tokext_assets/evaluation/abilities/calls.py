"""Whether a reply makes the tool calls that it should, in the form that the model's chat template has for them."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, permutations, product
from typing import Any

from tokext_assets.tokenizer.conversation import Conversation
from tokext_assets.tokenizer.endings import TAG
from tokext_assets.tokenizer.exchanges import ChatTemplate

Call = dict[str, Any]
"""Has a `name` and `arguments`."""
MOST_ORDERS = 24
_OPENING = re.compile(r'\{\s*"')
_ESCAPED = re.compile(r"(?:\\u[0-9a-fA-F]{4})+")
_LOOSE_SPACE = re.compile(r"\s+(?!\w)|(?<!\w)\s+")


@dataclass(frozen=True)
class ExpectedCalls:
    calls: Sequence[Call]
    forms: Sequence[str]
    """As the template writes them, without the token that ends a turn. Unless as JSON, in several orders."""

    @classmethod
    def of(cls, template: ChatTemplate, asked: Conversation, calls: Sequence[Call]) -> "ExpectedCalls":
        """Raises `UnfitError` for a template that has no tools."""

        def form(orders: Sequence[Any]) -> str:
            made = [
                {"id": f"call{n:05}", "type": "function", "function": call | {"arguments": dict(order)}}
                for n, (call, order) in enumerate(zip(calls, orders, strict=True))
            ]
            turn = {"role": "assistant", "content": "", "tool_calls": made}
            exchange = template.serve(asked.with_turns([*asked.turns, turn])).exchange(len(asked.turns))
            ending = template.ending(True)
            reply = exchange.reply[exchange.given :]
            return reply.removesuffix(ending.after_call or ending.written.removesuffix(ending.surplus).strip()).strip()

        orders = (islice(permutations(call["arguments"].items()), MOST_ORDERS) for call in calls)
        forms = map(form, islice(product(*orders), MOST_ORDERS))
        first = next(forms)
        return cls(calls, [first] if calls_in(first) else [first, *forms])

    def are_made_by(self, reply: str) -> bool:
        """JSON is compared as data. Any other form must be the template's, but for spaces and the arguments' order."""
        if not calls_in(self.forms[0]):
            is_no_more = all(reply.count(mark) == self.forms[0].count(mark) for mark in TAG.findall(self.forms[0]))
            return is_no_more and any(_tight(reply).endswith(_tight(form)) for form in self.forms)
        # Without the marks around it, a server takes a call for text.
        marks = TAG.findall(self.forms[0].partition("{")[0] + self.forms[0].rpartition("}")[2])
        return all(mark in reply for mark in marks) and are_same(calls_in(reply), self.calls)


def call_alike(reply: str, other: str, tools: Sequence[str]) -> bool:
    """Whether both make the same calls, or none. One that is not JSON starts at a mark, or at a tool's name."""
    opening = re.compile("|".join([TAG.pattern, *(rf"{re.escape(name)}\s*[(\[{{]" for name in tools)]))
    calls, marks = [calls_in(text) for text in (reply, other)], [opening.search(text) for text in (reply, other)]
    if any(calls):
        return are_same(*calls) and len({mark and mark[0] for mark in marks}) == 1
    return len({mark and _tight(mark.string[mark.start() :]) for mark in marks}) == 1


def calls_in(reply: str) -> list[Call]:
    """Those that are JSON objects."""
    found = []
    for each in _objects(reply):
        name = each.get("name", each.get("tool_name"))
        if isinstance(name, str) and isinstance(arguments := each.get("arguments", each.get("parameters")), dict):
            found.append({"name": name, "arguments": arguments})
    return found


def are_same(calls: Sequence[Call], others: Sequence[Call]) -> bool:
    """In any order."""
    return len(calls) == len(others) and all(calls.count(call) == others.count(call) for call in calls)


def _objects(text: str) -> Iterator[dict[str, Any]]:
    at = 0
    while opening := _OPENING.search(text, at):
        try:
            found, at = json.JSONDecoder().raw_decode(text, opening.start())
            yield found
        except (ValueError, RecursionError):
            at = opening.end()


def _tight(text: str) -> str:
    return _LOOSE_SPACE.sub("", _ESCAPED.sub(lambda found: json.loads(f'"{found[0]}"'), text))
