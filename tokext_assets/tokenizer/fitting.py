"""Finds the form in which a chat template shows all of a conversation, or says what it cannot show.

A template skips what it does not know without a word. So each part is replaced by a mark, and the marks are looked for.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from itertools import combinations

from tokext_assets.tokenizer.chat_template import rendered, template_for
from tokext_assets.tokenizer.conversation import THOUGHT, Conversation, Turn
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.errors import UserError

SYSTEM_MOVED = "the chat template has no place for a system turn, so its text leads the next user turn"
TEXT_BESIDE_CALL_LEFT_OUT = "the chat template leaves out the text beside a tool call"
_ARGUMENT = "mark"
THOUGHT_KEYS = (THOUGHT, "reasoning", "thinking", "tool_plan")


class UnfitError(UserError):
    """Its message is the same for all rows with the same cause, so that they can be counted."""


def fitted(files: TokenizerFiles, conversation: Conversation) -> tuple[Conversation, set[str]]:
    """With as few changes as it takes, and with what a user should be told of them."""
    template = template_for(files, conversation)
    conversation = conversation.with_turns([with_thought(turn, template) for turn in conversation.turns])
    changes = [change for change in _CHANGES if change(conversation) != conversation]
    causes = []
    for chosen in (chosen for count in range(len(changes) + 1) for chosen in combinations(changes, count)):
        try:
            notes = _shown(files, conversation, chosen)
        except UserError as error:
            causes.append(error)
        else:
            return _changed(conversation, chosen), notes | ({SYSTEM_MOVED} if _system_in_user in chosen else set())
    # What is still skipped once every rejection is got round is the real obstacle.
    skipped = [cause for cause in causes if isinstance(cause, UnfitError)]
    raise UnfitError(str((skipped or causes)[-1]))


def _changed(conversation: Conversation, changes: tuple[Callable[[Conversation], Conversation], ...]) -> Conversation:
    return reduce(lambda so_far, change: change(so_far), changes, conversation)


def _shown(
    files: TokenizerFiles, conversation: Conversation, changes: tuple[Callable[[Conversation], Conversation], ...]
) -> set[str]:
    parts: dict[str, str] = {}

    def mark(part: str) -> str:
        parts[name := f"zq{len(parts)}qz"] = part
        return name

    def marked(turn: Turn) -> Turn:
        calls = [
            call | {"function": call["function"] | {"arguments": {_ARGUMENT: mark("tool calls")}}}
            for call in turn.get("tool_calls", ())
        ]
        part = TEXT_BESIDE_CALL_LEFT_OUT if calls else f"a turn of the role {turn['role'][:40]}"
        return turn | {"content": turn["content"].strip() and mark(part)} | ({"tool_calls": calls} if calls else {})

    probe = replace(
        conversation,
        turns=list(map(marked, conversation.turns)),
        tools=[
            tool | {"function": tool["function"] | {"description": mark("tools")}} if "function" in tool else tool
            for tool in conversation.tools
        ],
        documents=[document | {"text": mark("documents")} for document in conversation.documents],
    )
    # Some templates show the system turn or the tools only in a prompt.
    asked = probe.with_turns(probe.turns[: max(conversation.replies, default=None)])
    text = rendered(files, _changed(probe, changes)) + rendered(files, _changed(asked, changes), True)
    skipped = dict.fromkeys(part for name, part in parts.items() if name not in text)
    if needed := [part for part in skipped if part != TEXT_BESIDE_CALL_LEFT_OUT]:
        raise UnfitError(f"the chat template does not show {' or '.join(needed)}")
    if f"{{'{_ARGUMENT}': 'zq" in text:
        raise UnfitError("the chat template does not write a call's arguments as JSON")
    return set(skipped)


def with_thought(turn: Turn, template: str) -> Turn:
    """Also under the key that this template reads."""
    if THOUGHT not in turn or THOUGHT in template:
        return turn
    return turn | {key: turn[THOUGHT] for key in THOUGHT_KEYS if key in template}


def _with_plain_ids(conversation: Conversation) -> Conversation:
    """Nine letters or digits, as Mistral's templates demand. Each result gets its call's id and name."""
    turns, count, waiting = [], 0, list[tuple[str | None, Turn]]()
    for turn in conversation.turns:
        if given := turn.get("tool_calls"):
            calls = [call | {"id": f"call{count + number:05}"} for number, call in enumerate(given)]
            waiting, count = [(old.get("id"), new) for old, new in zip(given, calls, strict=True)], count + len(calls)
            turn = turn | {"tool_calls": calls}
        elif turn["role"] == "tool" and waiting:
            _, call = waiting.pop(next((i for i, (old, _) in enumerate(waiting) if old == turn.get("tool_call_id")), 0))
            turn = turn | {"tool_call_id": call["id"], "name": call["function"]["name"]}
        turns.append(turn)
    return conversation.with_turns(turns)


def _with_arguments_as_text(conversation: Conversation) -> Conversation:
    def as_text(call: Turn) -> Turn:
        arguments = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        return call | {"function": call["function"] | {"arguments": arguments}}

    return conversation.with_turns(
        [
            t | {"tool_calls": list(map(as_text, t["tool_calls"]))} if "tool_calls" in t else t
            for t in conversation.turns
        ]
    )


def _developer_as_system(conversation: Conversation) -> Conversation:
    return conversation.with_turns(
        [turn | {"role": "system"} if turn["role"] == "developer" else turn for turn in conversation.turns]
    )


def _system_in_user(conversation: Conversation) -> Conversation:
    turns, waiting = [], list[str]()
    for turn in conversation.turns:
        if turn["role"] in ("system", "developer"):
            waiting.append(turn["content"])
        elif turn["role"] == "user" and waiting:
            turns.append(turn | {"content": "\n\n".join([*filter(None, waiting), turn["content"]])})
            waiting = []
        else:
            turns.append(turn)
    return conversation.with_turns(turns)


def _with_null_beside_calls(conversation: Conversation) -> Conversation:
    return conversation.with_turns(
        [t | {"content": None} if "tool_calls" in t and not t["content"] else t for t in conversation.turns]
    )


_CHANGES = (_developer_as_system, _with_plain_ids, _with_arguments_as_text, _with_null_beside_calls, _system_in_user)
