"""Draws conversations to train on, and renders them as they are served. Every row that is left out is counted."""

import heapq
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np
import orjson

from tokext_assets.config.sources import Source
from tokext_assets.corpus.chat import Chat, dialogue_text
from tokext_assets.corpus.chat_rows import ChatRow, conversation_of
from tokext_assets.corpus.documents import read_documents
from tokext_assets.corpus.prompts import values_of
from tokext_assets.corpus.tally import Findings, Tally
from tokext_assets.corpus.turns import BadRowError
from tokext_assets.corpus.typed import typed_form
from tokext_assets.tokenizer.conversation import Conversation
from tokext_assets.tokenizer.exchanges import ChatTemplate, EncodedExchange
from tokext_assets.tokenizer.fitting import UnfitError
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import progress, warn

KEY = "adapt.chat_rows"
CHECKED_BYTES, CHECKED_ROWS = 2_000_000, 300
"""What is rendered before a run starts: of a file of chat rows, and of a corpus."""
_SHAPE = (
    "Give a JSON Lines, JSON, CSV or Parquet file whose rows each have `messages`: a list of turns, each with a `role` "
    "and a `content`. ShareGPT's and Alpaca's columns, and `prompt` with `completion` or `chosen`, work too."
)
Row = tuple[str, Conversation]
"""With where it is from."""


def draw_conversations(path: Path, max_bytes: int, seed: int = 0) -> Iterator[Row]:
    """Reads every row, and holds only a uniform sample of about that size. It comes in a random order."""
    tally, rng, held, size = Tally(), np.random.default_rng(seed), list[tuple[float, int, bytes]](), 0
    for value in progress("reading chat rows", " rows", items=values_of(path, "messages", KEY, _SHAPE, tally)):
        if value == "":
            tally.drop_row("blank")
        elif conversation := _conversation(value, path, tally):
            heapq.heappush(held, (rng.random(), tally.rows, row := orjson.dumps(conversation.as_row())))
            size += len(row)
            while size - len(held[0][2]) >= max_bytes:
                size -= len(heapq.heappop(held)[2])
    if 2 * sum(tally.chats.counts.values()) > tally.rows - tally.dropped["blank"] or not held:
        unread = [f"{place} is not valid, or the file is not what its name says." for place in tally.unparsable_at[:1]]
        found = " ".join([*tally.chats.sentences(tally.rows), *unread]) or f"{path} holds no conversation."
        raise UserError(f"{KEY}: {found} {_SHAPE}")
    tally.settle()
    return (
        (f"row {number:,} of {path}", conversation_of(ChatRow.of(orjson.loads(row))))
        for _, number, row in sorted(held, reverse=True)
    )


def _conversation(value: object, path: Path, tally: Tally) -> Conversation | None:
    tally.rows += 1
    try:
        if not isinstance(value, ChatRow):
            raise BadRowError("have no list of turns")
        return conversation_of(value)
    except BadRowError as error:
        tally.chats.add(f"{error}, and are not trained on", f"row {tally.rows:,} of {path}")
        return None


def identity_of(chat: Chat) -> str:
    """The same for a row of a file and for its copy in a corpus."""
    return dialogue_text(typed_form(chat))


@dataclass
class Rendering:
    """Turns rows into the ids of their taught replies, each after its prompt."""

    template: ChatTemplate
    max_tokens: int
    heldout: Container[str] = ()
    """By `identity_of`."""
    rows: int = 0
    usable: int = 0
    unusable: int = 0
    findings: Findings = field(default_factory=Findings)

    def of(self, rows: Iterable[Row]) -> Iterator[list[EncodedExchange]]:
        for place, conversation in rows:
            self.rows += 1
            if self.heldout and identity_of(Chat.of(conversation)) in self.heldout:
                self.findings.add("are held out of the corpus, so they are not trained on", place)
            elif not conversation.taught_replies:
                self.findings.add("have no reply of the assistant to teach", place)
            elif exchanges := self._exchanges(conversation, place):
                self.usable += 1
                yield exchanges
            else:
                self.unusable += 1

    def settle(self, origin: str, is_required: bool) -> None:
        sentences = self.findings.sentences(self.rows)
        if is_required and (self.unusable > self.usable or not self.usable):
            raise UserError(
                f"{origin}: most rows cannot be trained on. {' '.join(sentences)} Give rows that this model can serve."
            )
        for sentence in sentences:
            warn(f"{origin}: {sentence}")

    def _exchanges(self, conversation: Conversation, place: str) -> list[EncodedExchange]:
        found = list[EncodedExchange]()
        try:
            served = self.template.serve(conversation)
            for encoded in map(self.template.encode, served.exchanges(taught_only=True)):
                if len(encoded.prompt) + len(encoded.reply) > self.max_tokens:
                    limit = f"{self.max_tokens:,} tokens (the model's context, or adapt.chat_length)"
                    self.findings.add(f"have replies that end beyond {limit}, and those are not taught", place)
                    break
                found.append(encoded)
        except UnfitError as error:
            self.findings.add(f"are not trained on as conversations, since {error}", place)
            return []
        for note in sorted(served.notes):
            self.findings.add(f"are changed: {note}", place)
        return found


def longest_checked(rendering: Rendering, path: Path) -> int:
    """Refuses a file of chat rows that would fail later. Returns the tokens of the longest row that it tried."""
    longest = max(map(_tokens, rendering.of(draw_conversations(path, CHECKED_BYTES))), default=0)
    rendering.settle(KEY, is_required=True)
    return longest


def longest_of_corpus(rendering: Rendering, source: Source) -> int:
    """Likewise for the first rows of a corpus, which is trained on as text whatever the template makes of it."""
    documents = islice(read_documents(source, tally := Tally()), CHECKED_ROWS)
    rows = ((f"row {tally.rows:,}", chat.conversation) for chat in documents if isinstance(chat, Chat))
    longest = max(map(_tokens, rendering.of(rows)), default=0)
    rendering.settle(f"the start of {source.label}", is_required=False)
    return longest


def _tokens(exchanges: list[EncodedExchange]) -> int:
    return max(len(each.prompt) + len(each.reply) for each in exchanges)
