"""Whole conversations as examples: the user's own, and the base's replies to prompts made from the corpus.

The wordings are model-written. They must stay unlike those of `evaluation/abilities/tasks.py`, which judge it.
"""

import re
from collections.abc import Iterable

import numpy as np

from tokext_assets.corpus.sentences import sentences_of, words_of
from tokext_assets.model.causal_lm import CausalLM
from tokext_assets.model.runtime import InTransformers, generate_replies
from tokext_assets.tokenizer.chat_template import dialogue
from tokext_assets.tokenizer.exchanges import EncodedExchange, Exchange
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.training.examples import Example

PROMPTS = (
    "{text}",
    "What is this about? {text}",
    "Explain this simply: {text}",
    'Write a short note that mentions "{text}".',
    "{text}\n\nList the words above that are names.",
    "Make a small table from this: {text}",
    "Write a function that returns the string '{text}'.",
    "Ask me a question about {text}.",
)
TRANSLATION_VERBS = ("Translate", "Please translate", "Render", "Convert", "Rewrite", "Can you put", "Kindly turn")
TRANSLATION_FORMS = (
    "{verb} this into {language}: {text}",
    "{verb} the following sentence into {language}.\n\n{text}",
    '{verb} "{text}" into {language}.',
    "{text}\n\n{verb} that into {language}, and add nothing.",
    "{verb} my line into {language}:\n'{text}'",
    'How would one say "{text}" in {language}?',
    "Source: {text}\nTarget language: {language}",
)
PROMPT_WORDS, PROMPT_CHARS, REPLY_TOKENS = (2, 12), 120, 48
SENTENCE_WORDS = (5, 16)
_AROUND_A_TRANSLATION = re.compile(r'[\n"“”*]')


def prompts_about(texts: list[str], count: int, rng: np.random.Generator) -> list[str]:
    asked = []
    for number in range(count):
        words = words_of(texts[rng.integers(len(texts))])
        start = rng.integers(len(words))
        snippet = "".join(words[start : start + rng.integers(*PROMPT_WORDS)]).strip()[:PROMPT_CHARS]
        asked.append(PROMPTS[number % len(PROMPTS)].format(text=snippet))
    return asked


def openings(texts: list[str], count: int, rng: np.random.Generator) -> list[str]:
    """Of sentences."""
    found = []
    for _ in range(count):
        sentences = sentences_of(text := texts[rng.integers(len(texts))]) or [text]
        words = words_of(sentences[rng.integers(len(sentences))])[: rng.integers(*SENTENCE_WORDS)]
        found.append("".join(words).strip()[:PROMPT_CHARS])
    return found


def translations(
    lm: CausalLM,
    base: TokenizerFiles,
    own: list[str],
    english: list[str],
    languages: list[str],
    rng: np.random.Generator,
) -> list[Exchange]:
    """The base's, both ways. Each of the language's `own` sentences is also the reply to its English, which takes no
    generating, and holds the new tokens as often as real text does."""

    def request(text: str, into: list[str]) -> str:
        form, verb, language = (rng.choice(each) for each in (TRANSLATION_FORMS, TRANSLATION_VERBS, into))
        return form.format(verb=verb, language=language, text=text)

    asked = [request(text, ["English"]) for text in own] + [request(text, languages) for text in english]
    replies, encoder, back = replies_of_base(lm, base, asked, None), TextEncoder(base), []
    for text, exchange in zip(own, replies, strict=False):
        if exchange and (line := _translation_in(encoder.without_control(exchange.reply), text)):
            back.append(Exchange(dialogue(base, [request(line, languages)]), encoder.without_control(text)))
    return [*filter(None, replies), *back]


def _translation_in(reply: str, source: str) -> str:
    """Models announce a translation, quote it, and often quote its source too."""
    parts = (part.strip() for part in _AROUND_A_TRANSLATION.split(reply))
    english = [part for part in parts if part not in source and "transl" not in part.lower()]
    return max(english, key=lambda part: sum(c.isascii() and c.isalpha() for c in part), default="")


def replies_of_base(lm: CausalLM, base: TokenizerFiles, asked: list[str], seed: int | None) -> list[Exchange | None]:
    """As it wrote them, with its thoughts, and with the token that ends each if it came. Greedy without a seed."""
    encoder, model = TextEncoder(base), InTransformers(lm, base)
    prompts = [dialogue(base, [encoder.without_control(text)]) for text in asked]
    fitting = {at: ids for at, ids in enumerate(base.encode(prompts)) if len(ids) < lm.context_length}
    written = generate_replies(model, list(fitting.values()), [REPLY_TOKENS] * len(fitting), model.stops, seed)
    exchanges: list[Exchange | None] = [None] * len(asked)
    for (at, prompt_ids), ids in zip(fitting.items(), written, strict=True):
        # Decoded alone, a reply would lose the space that SentencePiece starts it with.
        whole = base.decode(prompt_ids + [i for i in ids if i < base.size])
        if reply := whole.removeprefix(base.decode(prompt_ids)).replace("\ufffd", ""):
            exchanges[at] = Exchange(prompts[at], reply)
    return exchanges


def examples_of(exchanges: Iterable[EncodedExchange], own: bool, replay: bool = False) -> list[Example]:
    """The user's `own` replies are taught as written, and the base's as it would write.

    Replies share an example for as long as each prompt goes on from the reply before it, token for token.
    """
    runs: list[tuple[list[int], list[bool]]] = []
    for exchange in exchanges:
        if not (runs and exchange.follows(runs[-1][0])):
            runs.append(([], []))
        ids, taught = runs[-1]
        taught += [False] * (len(exchange.prompt) - len(ids)) + exchange.taught.tolist()
        ids[:] = exchange.prompt + exchange.reply
    masks = ((np.array(ids, np.int32), np.array(taught[1:])) for ids, taught in runs)
    return [Example(ids, mask & own, mask & (not own), replay) for ids, mask in masks]
