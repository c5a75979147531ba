"""Times a base and an arm in turns on the same passages or requests. Writing is timed on what each really writes."""

import time
from collections.abc import Container, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from tokext_assets.config.scripts import Characters
from tokext_assets.config.serving import ServingSettings
from tokext_assets.corpus.traffic import Traffic
from tokext_assets.evaluation.statistics import Change, paired_change, paired_rate_change
from tokext_assets.serving.engines import Engine, Written
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.notices import progress
from tokext_assets.utils.text import up_to_a_space

SPARE_TOKENS = 8
"""For those that a model is given before any text."""
OPENING_SHARE = 8
"""A model continues this part of a passage: enough to set the language, and short beside what it writes."""
_LEAST_SECONDS = 1e-6


@dataclass(frozen=True)
class Contestant:
    engine: Engine
    bpe: Bpe
    new_ids: Container[int]


@dataclass(frozen=True)
class Request:
    """Of a conversation. Each model writes as many tokens as the logged reply takes it."""

    prompt: str
    reply: str


@dataclass(frozen=True)
class Turn:
    """One model on one passage."""

    read_chars: int
    read_tokens: int
    first_token_seconds: float
    written: Written
    writing_seconds: float
    memory_bytes: int | None
    request_seconds: float | None = None

    @property
    def written_chars(self) -> float:
        """Those of the tokens that were timed, which leaves out the first. A broken character is none."""
        return len(self.written.text.replace("\ufffd", "")) * self.written_tokens / max(1, self.written.tokens)

    @property
    def written_tokens(self) -> int:
        return max(0, self.written.tokens - 1)


def passages_of(documents: Iterable[str], bpes: Sequence[Bpe], count: int, tokens: int) -> list[str]:
    """Each within `tokens` under every tokenizer. A short text is gone through again."""
    text = " ".join(" ".join(document.split()) for document in documents)
    rest, passages = "", list[str]()
    while len(passages) < count:
        while len(rest) < (most := 16 * tokens):
            rest += f"{text} "
        encodings = [bpe.files.backend.encode(rest[:most], add_special_tokens=False) for bpe in bpes]
        end = max(1, min(e.offsets[tokens][0] if len(e) > tokens else most for e in encodings))
        passages.append(passage := _whole_words(rest, end))
        rest = rest[len(passage) :].lstrip()
    return passages


def requests_of(documents: Iterable[str], bpes: Sequence[Bpe], count: int, context: int | None) -> list[Request]:
    """One of each conversation, of those that fit the context. None if the documents are mostly plain text."""
    files, rng = bpes[0].files, np.random.default_rng(0)
    traffic, found, plain = Traffic.of(files), list[Request](), 0
    start = "".join(map(files.token, files.added_before_text))  # An engine adds it again.
    for document in documents:
        logged = [
            Request(prompt.removeprefix(start), reply) for prompt, reply, _ in traffic.requests(document) if reply
        ]
        fitting = [each for each in logged if not context or tokens_of(each, bpes) <= context]
        found += [fitting[rng.integers(len(fitting))]] if fitting else []
        if (plain := plain + (not logged)) > count or len(found) == count:
            break
    return found if len(found) > max(1, plain) else []


def tokens_of(request: Request, bpes: Sequence[Bpe]) -> int:
    return SPARE_TOKENS + max(sum(map(len, bpe.files.encode([request.prompt, request.reply]))) for bpe in bpes)


def sizes(settings: ServingSettings, context: int | None) -> tuple[int, int]:
    """The tokens to read, and to write."""
    room = (context or settings.prompt_tokens + 2 * settings.written_tokens + SPARE_TOKENS) - SPARE_TOKENS
    return min(settings.prompt_tokens, room - 1), min(settings.written_tokens, room // 2)


def take_turns(pair: Sequence[Contestant], passages: Sequence[str | Request], written_tokens: int) -> list[list[Turn]]:
    """By contestant. They take turns to go first, so that a machine that warms up or grows busy favours neither."""
    turns: list[list[Turn]] = [[] for _ in pair]
    for contestant in pair:
        contestant.engine.write(last.prompt if isinstance(last := passages[-1], Request) else last, 2, 0)
    for number, passage in enumerate(progress("timing", " passages", items=passages)):
        for side in range(len(pair))[:: -1 if number % 2 else 1]:
            turns[side].append(_turn(pair[side], passage, written_tokens, number))
    if not all(sum(turn.written_chars for turn in own) for own in turns):
        raise UserError("a model wrote no text, so it cannot be timed. See its ability report, or the server's log.")
    return turns


def figures(contestant: Contestant, turns: list[Turn], context: int | None, script_chars: Characters) -> dict[str, Any]:
    def total(name: str) -> float:
        return sum(getattr(turn, name) or 0 for turn in turns)

    files, data = contestant.bpe.files, contestant.bpe.token_bytes
    ids = [i for t in turns for i in t.written.ids or files.encode([t.written.text])[0] if i < len(data)]
    letters = [c for turn in turns for c in turn.written.text if c.isalpha()]
    return {
        "reading_chars_per_second": total("read_chars") / total("first_token_seconds"),
        "writing_chars_per_second": total("written_chars") / total("writing_seconds"),
        "writing_tokens_per_second": total("written_tokens") / total("writing_seconds"),
        "first_token_seconds": total("first_token_seconds") / len(turns),
        "request_seconds": total("request_seconds") / len(turns) or None,
        "context_chars": context and round(context * total("read_chars") / total("read_tokens")),
        "memory_bytes": round(total("memory_bytes") / len(turns)) or None,
        "new_token_share": sum(len(data[i]) for i in ids if i in contestant.new_ids)
        / max(1, sum(len(data[i]) for i in ids)),
        "target_letter_share": sum(c in script_chars for c in letters) / max(1, len(letters)),
        "sample": turns[0].written.text,
    }


def ratios(base: list[Turn], arm: list[Turn]) -> dict[str, dict[str, Any]]:
    """The arm's figures over the base's, with 95% intervals over passages."""

    def column(name: str) -> list[list[float]]:
        return [[getattr(turn, name) for turn in turns] for turns in (base, arm)]

    def rate(amount: str, per: str) -> Change:
        return paired_rate_change(np.array(column(amount)), np.array(column(per)))

    found = {
        "reading_chars_per_second": rate("read_chars", "first_token_seconds"),
        "writing_chars_per_second": rate("written_chars", "writing_seconds"),
        "writing_tokens_per_second": rate("written_tokens", "writing_seconds"),
        "first_token_seconds": paired_change(*column("first_token_seconds")),
        "context_chars": rate("read_chars", "read_tokens"),
    } | {name: paired_change(*column(name)) for name in ("memory_bytes", "request_seconds") if getattr(base[0], name)}
    return {name: asdict(change.plus(1)) for name, change in found.items()}


def _turn(contestant: Contestant, passage: str | Request, tokens: int, seed: int) -> Turn:
    def timed(prompt: str, count: int) -> tuple[Written, float]:
        started = time.perf_counter()
        return contestant.engine.write(prompt, count, seed), time.perf_counter() - started

    if isinstance(passage, Request):
        read_tokens, logged = map(len, contestant.bpe.files.encode([passage.prompt, passage.reply]))
        (_, first_token), (written, whole) = timed(passage.prompt, 1), timed(passage.prompt, max(2, logged))
        writing, memory = max(whole - first_token, _LEAST_SECONDS), contestant.engine.memory_bytes()
        return Turn(len(passage.prompt), read_tokens, first_token, written, writing, memory, whole)
    opening = _whole_words(passage, max(1, len(passage) // OPENING_SHARE))
    (_, first_token), (_, of_opening), (written, whole) = timed(passage, 1), timed(opening, 1), timed(opening, tokens)
    read_tokens, writing = len(contestant.bpe.files.encode([passage])[0]), max(whole - of_opening, _LEAST_SECONDS)
    return Turn(len(passage), read_tokens, first_token, written, writing, contestant.engine.memory_bytes())


def _whole_words(text: str, end: int) -> str:
    return up_to_a_space(text[: end + 1], end // 2)[:end]
