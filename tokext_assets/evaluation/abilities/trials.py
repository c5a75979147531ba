"""A trial puts one task's items to the base and to the arm, a round at a time, and keeps what each measure finds.

A round has three turns: the base's, the arm's, and the base's again. It pauses after each, so that all trials can take
the same turn before the other model is loaded.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from tokext_assets.corpus.sentences import words_of
from tokext_assets.evaluation.abilities.calls import call_alike
from tokext_assets.evaluation.abilities.data import PASSAGE, EvalData
from tokext_assets.evaluation.abilities.examinees import Examinee
from tokext_assets.evaluation.abilities.findings import BITS, FAULTS, REPLY_BITS, SAVING, SCORE, Answer, Exchange
from tokext_assets.evaluation.abilities.generation import QUOTE, Prompt, Reply, as_served
from tokext_assets.evaluation.abilities.grading import faults_of, graded
from tokext_assets.evaluation.abilities.languages import ANY, ENGLISH, TextLanguage
from tokext_assets.evaluation.abilities.probes import Item, LogProbs, items_of, paired_bits
from tokext_assets.evaluation.abilities.tasks import Tasks, translation
from tokext_assets.tokenizer.chat_template import is_chat_model
from tokext_assets.tokenizer.exchanges import ChatTemplate
from tokext_assets.tokenizer.plain_text import Escaped, TextEncoder

Pair = tuple[float, float]
"""The base's value for an item, and the arm's."""


class Trial(ABC):
    def __init__(self, task: str, size: int, measures: Sequence[str]) -> None:
        self.task, self.size = task, size
        self.values: dict[str, list[Pair]] = {measure: [] for measure in measures}
        self.read: list[tuple[Item, LogProbs, LogProbs]] = []
        self.exchanges: list[Exchange] = []

    @abstractmethod
    def round(self, base: Examinee, arm: Examinee, numbers: range, wanted: Collection[str]) -> Iterator[None]:
        """Adds to `values`, for the measures that are still `wanted`."""

    def _note_bits(self, measure: str, items: Sequence[Item], *sides: Sequence[LogProbs]) -> None:
        for item, of_base, of_arm in zip(items, *sides, strict=True):
            if (bits := paired_bits(item, of_base, of_arm))[2]:  # Or no token of both starts within the answer.
                self.values[measure].append(bits[:2])
                self.read.append((item, of_base, of_arm))


class Probe(Trial):
    def __init__(self, probe: str, data: EvalData) -> None:
        super().__init__(probe, data.size - (PASSAGE - 1 if probe == "context" else 0), [BITS])
        self.data = data

    def round(self, base: Examinee, arm: Examinee, numbers: range, wanted: Collection[str]) -> Iterator[None]:
        items, agrees = items_of(self.task, self.data, numbers), self.task == "context" and not numbers.start
        of_base = base.readings(items, expects=agrees)
        yield
        self._note_bits(BITS, items, of_base, arm.readings(items, of_base=of_base if agrees else ()))


class Replying(Trial):
    """Both models reply greedily. The likelihood is of replies that the base samples: its greedy ones are the very
    texts that it overrates, so any other model would seem worse on them."""

    def __init__(
        self,
        task: str,
        size: int,
        measures: Sequence[str],
        prompts: Callable[[range], list[Prompt]],
        language: TextLanguage,
    ) -> None:
        super().__init__(task, size, measures)
        self.prompts, self.language = prompts, language
        self.tokens: list[Pair] = []
        """For each sound reply of the arm's: the tokens that it took, and that the base would take."""

    def round(self, base: Examinee, arm: Examinee, numbers: range, wanted: Collection[str]) -> Iterator[None]:
        prompts = self._prompts(base, numbers)
        items = self._sampled(base, prompts, numbers.start) if REPLY_BITS in wanted else []
        prompts = prompts if set(wanted) - {REPLY_BITS} else []
        of_base, read_by_base = base.replies(prompts), base.readings(items)
        yield
        of_arm = arm.replies(prompts)
        self._note_bits(REPLY_BITS, items, read_by_base, arm.readings(items))
        yield
        for prompt, exchange, reply in zip(prompts, self._graded(base, prompts, of_base, of_arm), of_arm, strict=True):
            self.exchanges.append(exchange)
            if SCORE in self.values and exchange.base.score is not None and exchange.arm.score is not None:
                self.values[SCORE].append((exchange.base.score, exchange.arm.score))
            for fault in self.values.keys() & FAULTS:
                self.values[fault].append((fault in exchange.base.faults, fault in exchange.arm.faults))
            # Loops and English would both flatter the speed.
            if SAVING in self.values and reply["tokens"] and not faults_of(prompt, reply["text"], True):
                old, fewest = (len(each.model.files.encode([reply["whole"]])[0]) for each in (base, arm))
                self.values[SAVING].append((old - fewest, old - max(fewest, reply["tokens"])))
                self.tokens.append((max(fewest, reply["tokens"]), old))

    def _prompts(self, base: Examinee, numbers: range) -> list[Prompt]:
        return self.prompts(numbers)

    def _graded(self, base: Examinee, prompts: list[Prompt], *sides: list[Reply]) -> list[Exchange]:
        return [
            Exchange(self.task, prompt.text, prompt.answers, *graded(prompt, replies, self.language))
            for prompt, *replies in zip(prompts, *sides, strict=True)
        ]

    def _sampled(self, base: Examinee, prompts: list[Prompt], seed: int) -> list[Item]:
        template, is_chat, items = ChatTemplate(TextEncoder(base.model.files)), is_chat_model(base.model.files), []
        for prompt, reply in zip(prompts, base.replies(prompts, seed), strict=True):
            cue = as_served(template, prompt)
            # Half a word would be charged to a model that has the whole word as one token.
            text = reply["whole"] if reply["stopped"] else "".join(words_of(reply["whole"])[:-1])
            if text.strip() and "\ufffd" not in text and not prompt.language.is_absent_from(text):
                end = "" if isinstance(cue, Escaped) else reply["ended"]
                items.append(Item(self.task, cue, text + (end if is_chat else ""), is_templated=is_chat))
        return items


class WritingBack(Replying):
    """The base puts a sentence into English, and each model puts that back. So only the way back differs."""

    def __init__(self, tasks: Tasks) -> None:
        def there(numbers: range) -> list[Prompt]:
            return [translation("writing", s, ENGLISH, s, decoys) for s, decoys in tasks.sentences(numbers, seed=4)]

        super().__init__("writing", tasks.data.size, [SCORE, REPLY_BITS], there, tasks.language)

    def _prompts(self, base: Examinee, numbers: range) -> list[Prompt]:
        there = self.prompts(numbers)
        return [
            translation(self.task, reply["text"], self.language, prompt.reference, prompt.decoys)
            for prompt, reply in zip(there, base.replies(there), strict=True)
            if _is_english(prompt, reply["text"])
        ]


class ReadingThere(Replying):
    """Each model puts a sentence into English. Its score is the share of the sentence's bits that this English spares
    the base, against another item's. Having the base write the way back takes seven times the items."""

    def __init__(self, tasks: Tasks) -> None:
        """The sentences are those of `WritingBack`, so the base's replies serve both."""
        super().__init__("reading", tasks.data.size, [SCORE, REPLY_BITS], WritingBack(tasks).prompts, tasks.language)

    def _graded(self, base: Examinee, prompts: list[Prompt], *sides: list[Reply]) -> list[Exchange]:
        template, is_chat = ChatTemplate(TextEncoder(base.model.files)), is_chat_model(base.model.files)
        nats: dict[tuple[str, str], float] = {}
        of_base, of_arm = ([(p.reference, r["text"]) for p, r in zip(prompts, side, strict=True)] for side in sides)
        by_chance = [(own, of_base[n - 1][1] if of_base[1:] else "") for n, (own, _) in enumerate(of_base)]
        for pairs in ([*of_base, *by_chance], of_arm):  # The first are the same for every arm.
            new = [pair for pair in dict.fromkeys(pairs) if pair not in nats]
            cues = (as_served(template, translation(self.task, english, self.language)) for _, english in new)
            read = base.readings([Item(self.task, cue, own, is_chat) for cue, (own, _) in zip(cues, new, strict=True)])
            nats |= {pair: sum(each["nats"]) for pair, each in zip(new, read, strict=True)}

        def scored(answer: Answer, prompt: Prompt, chance: float) -> Answer:
            """An echo would spare every bit, so what is not English scores nothing."""
            spared = 1 - nats[prompt.reference, answer.text] / chance if chance else 0.0
            return replace(answer, score=max(-1.0, spared) if _is_english(prompt, answer.text) else 0.0)

        return [
            replace(each, expected=[], base=scored(each.base, prompt, chance), arm=scored(each.arm, prompt, chance))
            for each, prompt, chance in zip(
                super()._graded(base, prompts, *sides), prompts, map(nats.__getitem__, by_chance), strict=True
            )
        ]


class OwnTests(Replying):
    """The user's. A reply should be in the language of the base's, and where nothing is expected, make its calls."""

    def _graded(self, base: Examinee, prompts: list[Prompt], *sides: list[Reply]) -> list[Exchange]:
        as_the_base = [
            replace(prompt, language=TextLanguage.of("", [reply["text"]]) if not prompt.calls else ANY)
            for prompt, reply in zip(prompts, sides[0], strict=True)
        ]
        exchanges = super()._graded(base, as_the_base, *sides)
        for number, (prompt, each) in enumerate(zip(prompts, exchanges, strict=True)):
            if prompt.asked.tools and not prompt.answers:
                same = call_alike(
                    each.base.text, each.arm.text, [tool["function"]["name"] for tool in prompt.asked.tools]
                )
                exchanges[number] = replace(
                    each, base=replace(each.base, score=1.0), arm=replace(each.arm, score=float(same))
                )
        return exchanges


def _is_english(prompt: Prompt, text: str) -> bool:
    is_echo = text.replace(QUOTE, "'") in prompt.reference
    return not (is_echo or ENGLISH.is_absent_from(text))
