"""Prompts made from held-out text, and what makes a reply right or faulty.

The wordings are model-written. No initialiser may train on them, or on anything worded like them.
"""

import json
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import regex

from tokext_assets.config.scripts import Characters
from tokext_assets.corpus.sentences import is_between_words
from tokext_assets.evaluation.abilities.data import EvalData

OWN, OPEN = "own", "continue"
WORDINGS = {
    "repeat": (
        "Repeat this text exactly, and write nothing else: {a}",
        "Original: the ferry is late\nCopy: the ferry is late\nOriginal: {a}\nCopy:",
    ),
    "extract": (
        "The parcel goes to {b} and the invoice goes to {a}. Who receives the invoice?",
        "Parcel to Anna Berg, invoice to Tom Reed.\nInvoice: Tom Reed\nParcel to {b}, invoice to {a}.\nInvoice:",
    ),
    "json": (
        'Put "{a}" in JSON, under the key "title". Reply with JSON only.',
        'Title: Blue River\nJSON: {{"title": "Blue River"}}\nTitle: {a}\nJSON:',
    ),
    OPEN: ("Carry on from here, in the same language: {a}", "{a}"),
}
"""By task: for a chat model, and for one that only continues text, which is shown an example."""
_PHRASE_WORDS = {"repeat": 6, "extract": 2, "json": 3}
_LOOP = regex.compile(r"(.{1,9}?)\1{7,}|(.{4,200}?)\2{3,}|(.{16,200}?)\3{2,}", regex.DOTALL)
_TITLE = regex.compile(r'[{,]\s*"title"\s*:\s*(?=")')


@dataclass(frozen=True)
class Prompt:
    task: str
    chat: str
    plain: str
    expected: list[str]
    """Any of these is right."""
    wrong: str | None = None
    """What a reply that picks the wrong phrase holds."""


def task_prompts(data: EvalData, count: int) -> list[Prompt]:
    prompts = []
    for seed, (task, words) in enumerate(_PHRASE_WORDS.items(), start=3):
        phrases = data.phrases(2 * count, words, seed)
        for a, b in zip(phrases[::2], phrases[1::2], strict=True):
            chat, plain = (wording.format(a=a, b=b) for wording in WORDINGS[task])
            prompts.append(Prompt(task, chat, plain, [a], b if task == "extract" else None))
    for sentence in data.sentences(count, seed=0):
        chat, plain = (wording.format(a="".join(sentence[: 1 + len(sentence) // 2])) for wording in WORDINGS[OPEN])
        prompts.append(Prompt(OPEN, chat, plain, []))
    return prompts


def is_right(prompt: Prompt, reply: str) -> bool | None:
    if not prompt.expected:
        return None
    if prompt.task == "json":
        return _folded(prompt.expected[0]) in map(_folded, _titles(reply))
    folded = _folded(reply)
    starts = [found.start() for answer in prompt.expected if (found := _find(answer, folded))]
    return bool(starts) and not (prompt.wrong and _find(prompt.wrong, folded[: min(starts)]))


def faults_of(prompt: Prompt, reply: str, stopped: bool, script_chars: Characters, compared_chars: int) -> list[str]:
    """A better tokenizer writes more text within the limit, so loops are sought only in `compared_chars` of it."""
    whole = reply if stopped else reply.removesuffix("\ufffd")  # The limit may fall inside a character.
    given = prompt.chat + "".join(prompt.expected)
    asked_in, written_in = (not script_chars.isdisjoint(text) for text in (given, reply))
    loops = (match[0] for match in _LOOP.finditer(whole[:compared_chars]) if any(map(str.isalpha, match[0])))
    found = {
        "loops": any(loop not in given for loop in loops),
        "never_stops": not stopped and bool(prompt.expected),
        "broken_utf8": "\ufffd" in whole and "\ufffd" not in given,
        # The user's own prompt may well ask for an answer in another language.
        "wrong_language": written_in and not asked_in if prompt.task == OWN else written_in != asked_in,
    }
    return [fault for fault, has in found.items() if has]


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def _find(answer: str, folded_reply: str) -> Any:
    """As whole words, in any script: 4 is not in 42, nor हाँ in कहाँ."""
    found = regex.finditer(regex.escape(_folded(answer)), folded_reply, overlapped=True)
    return next((each for each in found if all(is_between_words(folded_reply, at) for at in each.span())), None)


def _titles(reply: str) -> Iterator[str]:
    """The object need not close: small models add keys of their own until the limit, which counts as a fault."""
    for key in _TITLE.finditer(reply):
        with suppress(ValueError):
            yield json.JSONDecoder().raw_decode(reply, key.end())[0]
