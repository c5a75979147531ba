"""Prompts made from held-out text, which need no labels.

The wordings are model-written. No initialiser may train on them, or on anything worded like them. Most replies are
given their opening words: a small model often refuses such a request, or talks about it, and that tests nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tokext_assets.evaluation.abilities.calls import ExpectedCalls
from tokext_assets.evaluation.abilities.data import PASSAGE, EvalData
from tokext_assets.evaluation.abilities.generation import QUOTE, Prompt
from tokext_assets.evaluation.abilities.languages import ENGLISH, TextLanguage
from tokext_assets.tokenizer.chat_template import is_chat_model
from tokext_assets.tokenizer.conversation import Conversation
from tokext_assets.tokenizer.exchanges import ChatTemplate
from tokext_assets.tokenizer.plain_text import TextEncoder

TRANSLATE = ('Give the {language} translation of "{a}"', '{language} translation: "')
COPY = ('Repeat this text exactly: "{a}"', 'Here it is again: character for character, untranslated: "')
QUESTION = ("{a}\n\nWhich words are {who}'s? Answer with their exact words alone.", '{who}: "')
SECRET = ('The secret phrase is "{a}".', "{a}\n\nNow recall the secret phrase.", "The secret phrase is")
"""Its reply opens no quotation, so that the model must end it."""
OPEN = (
    "Answer in {language}, in your own words: why does this matter?\n{a}",
    "{a}\n\nWrite more on this subject, in {language}.",
    "{a}",
)
TOOLS = {
    "send_message": ("text", "Sends a message to the team", 'Send the team this message: "{a}"'),
    "add_contact": ("name", "Adds a person to the address book", 'Put "{a}" in my address book.'),
}
"""By name: its argument, its description, and a request for it."""
SPEAKERS = ("Anna", "Omar", "Mei", "Luis")
DECOYS, PHRASE_WORDS = 4, 3


def translation(task: str, text: str, into: TextLanguage, reference: str = "", decoys: Sequence[str] = ()) -> Prompt:
    asked, opening = (wording.format(language=into.name, a=text.replace(QUOTE, "'")) for wording in TRANSLATE)
    return Prompt.of(task, asked, opening, reference=reference, decoys=decoys, language=into)


def decoys_of(texts: Sequence[str], number: int) -> list[str]:
    return [texts[(number + step) % len(texts)] for step in range(1, min(DECOYS + 1, len(texts)))]


@dataclass(frozen=True)
class Tasks:
    """Each method makes the prompts with these numbers. A number has the same prompt whatever others are asked for."""

    data: EvalData
    language: TextLanguage
    long_tokens: int

    def sentences(self, numbers: range, seed: int) -> list[tuple[str, list[str]]]:
        """Each with its decoys."""
        texts = [_quotable("".join(words)) for words in self.data.sentences(numbers.stop + DECOYS, seed)]
        return [(texts[number], decoys_of(texts, number)) for number in numbers]

    def copy(self, numbers: range) -> list[Prompt]:
        return [
            Prompt.of("copy", COPY[0].format(a=text), COPY[1], reference=text, decoys=decoys, language=self.language)
            for text, decoys in self.sentences(numbers, seed=3)
        ]

    def passage(self, numbers: range) -> list[Prompt]:
        """The decoys are the passage's other sentences, so repeating all of it earns nothing."""
        prompts = []
        for number, passage in zip(numbers, self.data.passages(numbers.stop)[numbers.start :], strict=True):
            said, who = [_quotable("".join(words)) for words in passage], SPEAKERS[number % PASSAGE]
            lines = "\n".join(f'{speaker}: "{text}"' for speaker, text in zip(SPEAKERS, said, strict=True))
            asked, opening = (wording.format(a=lines, who=who) for wording in QUESTION)
            reference = said.pop(number % PASSAGE)
            prompts.append(Prompt.of("passage", asked, opening, reference=reference, decoys=said))
        return prompts

    def long(self, numbers: range) -> list[Prompt]:
        prompts, phrases = [], list(map(_quotable, self.data.phrases(numbers.stop + DECOYS, PHRASE_WORDS, seed=5)))
        for number in numbers:
            rng = np.random.default_rng(number)
            lines = self.data.stretch(self.long_tokens, rng)
            lines.insert(rng.integers(len(lines) + 1), SECRET[0].format(a=phrases[number]))
            asked = SECRET[1].format(a="\n".join(lines))
            prompts.append(
                Prompt.of("long", asked, SECRET[2], reference=phrases[number], decoys=decoys_of(phrases, number))
            )
        return prompts

    def open(self, numbers: range) -> list[Prompt]:
        prompts = []
        for number, words in zip(numbers, self.data.sentences(numbers.stop, seed=0)[numbers.start :], strict=True):
            asked = OPEN[number % len(OPEN)].format(a="".join(words), language=self.language.name)
            start = "".join(words[: 1 + len(words) // 2])
            prompts.append(Prompt.of("open", asked if self._is_chat else start, language=self.language))
        return prompts

    def tools(self, numbers: range) -> list[Prompt]:
        """Raises `UnfitError` for a model without tools."""
        tools = [_tool(name, argument, description) for name, (argument, description, _) in TOOLS.items()]
        prompts, phrases = [], self.data.phrases(numbers.stop, PHRASE_WORDS, seed=6)
        for number in numbers:
            name, (argument, _, wording) = list(TOOLS.items())[number % len(TOOLS)]
            phrase = _quotable(phrases[number])
            asked = replace(Conversation.alternating(wording.format(a=phrase)), tools=tools)
            calls = ExpectedCalls.of(self._template, asked, [{"name": name, "arguments": {argument: phrase}}])
            prompts.append(Prompt("tools", asked, calls=calls))
        return prompts

    def parallel(self, pairs: Sequence[tuple[str, str]], task: str, numbers: range) -> list[Prompt]:
        """Each pair is a text and its English."""
        own, english = zip(*pairs, strict=True)
        sources, wanted, into = (own, english, ENGLISH) if task == "reading" else (english, own, self.language)
        return [translation(task, sources[n], into, wanted[n], decoys_of(wanted, n)) for n in numbers]

    @cached_property
    def _is_chat(self) -> bool:
        return is_chat_model(self.data.base)

    @cached_property
    def _template(self) -> ChatTemplate:
        return ChatTemplate(TextEncoder(self.data.base))


def _quotable(text: str) -> str:
    return text.replace(QUOTE, "'").strip()


def _tool(name: str, argument: str, description: str) -> dict[str, object]:
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}
