"""Each reply of a conversation as it is served: the prompt that a server builds, and what the model must then write.

A template may write the same turn differently as a prompt, as the last reply, and as history. It cuts old thoughts,
starts a new one, or moves the system turn. So the prompt is always rendered as a prompt, and the reply is set after it.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from os.path import commonprefix
from typing import NamedTuple

import numpy as np

from tokext_assets.tokenizer import thoughts
from tokext_assets.tokenizer.chat_template import is_chat_model, rendered, template_for
from tokext_assets.tokenizer.conversation import THOUGHT, Conversation, Turn
from tokext_assets.tokenizer.endings import TAG, Ending
from tokext_assets.tokenizer.fitting import THOUGHT_KEYS, UnfitError, fitted, with_thought
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.utils.errors import UserError

THOUGHT_LEFT_OUT = "the chat template has no place for a thought, so the reply goes without it"
_CUT_TAG = re.compile(r"[<\[][^<>\[\]\s]*$")
_HERE = "zqhereqz"


class Exchange(NamedTuple):
    prompt: str
    reply: str
    """Up to and with the token that ends it."""
    given: int = 0
    """How many of its first characters only close an empty thought. Teaching them would teach a model not to think."""


class EncodedExchange(NamedTuple):
    prompt: list[int]
    reply: list[int]
    ends: np.ndarray
    """For each token of the reply, where in the reply's text it ends."""
    taught: np.ndarray

    def follows(self, ids: list[int]) -> bool:
        return self.prompt[: len(ids)] == ids


class ServedConversation:
    """`notes` say what the template moves or leaves out. They grow as replies are rendered."""

    def __init__(self, template: "ChatTemplate", conversation: Conversation, notes: Iterable[str] = ()) -> None:
        self._template, self._files, self.conversation = template, template.encoder.files, conversation
        self._source, self.notes = template_for(self._files, conversation), set(notes)

    def exchanges(self, taught_only: bool = False) -> Iterator[Exchange]:
        return map(self.exchange, self.conversation.taught_replies if taught_only else self.conversation.replies)

    def exchange(self, number: int) -> Exchange:
        with _as_unfit():
            found = self._exchange(number, bool(_thought_of(self.conversation.turns[number])))
        prompt, reply = self._template.encoder.revealed(found.prompt, found.reply)
        return Exchange(prompt, reply, found.given)

    def next_prompt(self) -> str:
        """For a log that has the request alone."""
        with _as_unfit():
            return rendered(self._files, self.conversation, True)

    def whole(self) -> str:
        """As one text: the last prompt and its reply, or all turns if no reply ends them."""
        *earlier, _ = turns = self.conversation.turns
        thinks = any(map(_thought_of, turns))
        with _as_unfit():
            if len(earlier) in self.conversation.replies:
                text = "".join(self._exchange(len(earlier), thinks)[:2])
            else:
                text = rendered(self._files, self.conversation, thinks=thinks).rstrip()
        if any(_thought_of(turn) not in text for turn in earlier):
            self.notes.add("the chat template leaves out the thoughts of earlier turns")
        return self._template.encoder.revealed(text)[0]

    def _exchange(self, number: int, thinks: bool) -> Exchange:
        history, turn = self.conversation.turns[:number], self.conversation.turns[number]
        thought = _thought_of(turn)
        prompt = rendered(self._files, self.conversation.with_turns(history), True, thinks)
        opened = thoughts.opened_by(prompt)
        marks = opened or thoughts.named_in(self._source)
        bare = {key: value for key, value in turn.items() if key not in THOUGHT_KEYS or not thought}
        bare["content"] = turn["content"] and thoughts.split_thought(turn["content"])[1]
        if thought and not self.conversation.variables.get("enable_thinking", True):
            self.notes.add("the row turns thinking off, so the reply goes without its thought")
            thought = ""
        forms = [turn if thought else bare]
        if thought and THOUGHT not in turn:  # Given apart, it gets the model's own marks, whatever the log's were.
            as_written = [turn] if not marks or marks.end in turn["content"] else []
            forms = [with_thought(bare | {THOUGHT: thought}, self._source), *as_written]
        for form in forms:
            reply = self._reply(prompt, history, form, thinks)
            has_thought = not thought or reply.count(thought) > (bare["content"] or "").count(thought)
            if has_thought and (not opened or opened.end in reply):
                if thought and thoughts.leading(rest := reply[thoughts.end_of_empty(reply) :]) and rest != reply:
                    reply = rest  # The template put an empty thought before the reply's own.
                return Exchange(prompt, reply, thoughts.end_of_empty(reply) if opened else 0)
        reply = self._reply(prompt, history, bare, thinks)
        if not marks or prompt.rstrip().endswith(marks.end):
            self.notes.add(THOUGHT_LEFT_OUT)
            return Exchange(prompt, reply)
        start = "" if opened else f"{marks.start}\n"
        before = f"{start}{thought}\n{marks.end}\n\n"
        return Exchange(prompt, before + reply[thoughts.end_of_empty(reply) :], 0 if thought else len(before))

    def _reply(self, prompt: str, history: list[Turn], turn: Turn, thinks: bool) -> str:
        def render(turns: list[Turn], as_prompt: bool) -> str:
            return rendered(self._files, self.conversation.with_turns(turns), as_prompt, thinks)

        opened = thoughts.opened_by(prompt)
        if (text := render([*history, turn], False)).startswith(prompt):
            reply = text[len(prompt) :]
        else:  # Only what follows the last turn of the prompt is compared.
            marked = [*history[:-1], history[-1] | {"content": _HERE}]
            opening, text = (
                each.rpartition(_HERE)[2] for each in (render(marked, True), render([*marked, turn], False))
            )
            reply = text[_start_of_reply(opening, text) :]
            reply = reply if opened else reply[thoughts.end_of_empty(reply) :]
        if opened and thoughts.leading(reply) == opened:
            reply = reply.lstrip().removeprefix(opened.start).lstrip()
        return self._template.ending(bool(self.conversation.tools)).ended(reply, "tool_calls" in turn)


class ChatTemplate:
    """The texts that it gives are for its `encoder`, which keeps a user's `<|im_end|>` plain text."""

    def __init__(self, encoder: TextEncoder) -> None:
        self.encoder, self.ending = encoder, cache(partial(Ending.of, encoder.files))

    def serve(self, conversation: Conversation) -> ServedConversation:
        """Raises `UnfitError` for a conversation that the template rejects, or shows only in part."""
        if not is_chat_model(self.encoder.files):
            raise UnfitError("the model has no chat template")
        return ServedConversation(self, *fitted(self.encoder.files, self.encoder.hidden(conversation)))

    def encode(self, exchange: Exchange) -> EncodedExchange:
        """The prompt has the ids that it has alone, even where a token could span its end and the reply's start."""
        prompt, reply, given = exchange
        kind = type(prompt)
        alone, joint = self.encoder.with_offsets([prompt, kind(prompt + reply)])
        start, before = len(alone.ids), len(prompt)
        if joint.ids[:start] != alone.ids:
            # SentencePiece would put a space before a text of its own.
            lead = "" if self._starts_plainly else "\n"
            alone_lead, joint = self.encoder.with_offsets([lead, kind(lead + reply)])
            start, before = len(alone_lead.ids), len(lead)
        ends = np.array([end - before for _, end in joint.offsets[start:]])
        return EncodedExchange(alone.ids, joint.ids[start:], ends, ends > given)

    @cached_property
    def _starts_plainly(self) -> bool:
        files = self.encoder.files
        return files.token(files.encode(["a"])[0][0]) == "a"


@contextmanager
def _as_unfit() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UnfitError(str(error)) from error


def _thought_of(turn: Turn) -> str:
    if turn["role"] != "assistant":
        return ""
    return turn.get(THOUGHT, "").strip() or thoughts.split_thought(turn["content"] or "")[0]


def _start_of_reply(opening: str, text: str) -> int:
    """After what the two share, or after the prompt's last tag, such as `<|im_start|>assistant`, if that is later."""
    shared = len(_CUT_TAG.sub("", commonprefix([opening, text])))  # noqa: RUF071 (these are no paths)
    opening = thoughts.without_trailing_marks(opening)
    header = opening[max((tag.start() for tag in TAG.finditer(opening)), default=len(opening)) :]
    return max(shared, text.find(header) + len(header) if header in text else 0)
