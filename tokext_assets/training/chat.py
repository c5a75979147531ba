"""Whole conversations as examples: the user's own, and the base's replies to prompts made from the corpus.

The wordings are model-written. They must stay unlike those of `evaluation/abilities/tasks.py`, which judge it.
"""

from collections.abc import Iterable, Iterator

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


def prompts_about(texts: list[str], count: int, rng: np.random.Generator) -> list[str]:
    asked = []
    for number in range(count):
        words = words_of(texts[rng.integers(len(texts))])
        start = rng.integers(len(words))
        snippet = "".join(words[start : start + rng.integers(*PROMPT_WORDS)]).strip()[:PROMPT_CHARS]
        asked.append(PROMPTS[number % len(PROMPTS)].format(text=snippet))
    return asked


def prompts_to_translate(texts: list[str], languages: list[str], count: int, rng: np.random.Generator) -> list[str]:
    """Into one of `languages`."""
    asked = []
    for _ in range(count):
        sentences = sentences_of(text := texts[rng.integers(len(texts))]) or [text]
        opening = "".join(words_of(sentences[rng.integers(len(sentences))])[: rng.integers(*SENTENCE_WORDS)])
        form, verb, language = (rng.choice(each) for each in (TRANSLATION_FORMS, TRANSLATION_VERBS, languages))
        asked.append(form.format(verb=verb, language=language, text=opening.strip()[:PROMPT_CHARS]))
    return asked


def replies_of_base(lm: CausalLM, base: TokenizerFiles, asked: list[str], seed: int) -> Iterator[Exchange]:
    """As it wrote them, with its thoughts, and with the token that ends each if it came."""
    encoder = TextEncoder(base)
    prompts = [dialogue(base, [encoder.without_control(text)]) for text in asked]
    fitting = [pair for pair in zip(prompts, base.encode(prompts), strict=True) if len(pair[1]) < lm.context_length]
    model = InTransformers(lm, base)
    written = generate_replies(model, [ids for _, ids in fitting], [REPLY_TOKENS] * len(fitting), model.stops, seed)
    for (prompt, prompt_ids), ids in zip(fitting, written, strict=True):
        # Decoded alone, a reply would lose the space that SentencePiece starts it with.
        whole = base.decode(prompt_ids + [i for i in ids if i < base.size])
        if reply := whole.removeprefix(base.decode(prompt_ids)).replace("\ufffd", ""):
            yield Exchange(prompt, reply)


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
