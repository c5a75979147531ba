"""Which trials the base and an arm are put to, and the figures that come of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from tokext_assets.config.evaluation import RECALL_PROBES, AbilitySettings
from tokext_assets.config.recipe import Thresholds
from tokext_assets.corpus.prompts import OwnTest
from tokext_assets.evaluation import sequential
from tokext_assets.evaluation.abilities import pairing
from tokext_assets.evaluation.abilities.attribution import attribution_of, is_comparable
from tokext_assets.evaluation.abilities.data import PASSAGE, EvalData
from tokext_assets.evaluation.abilities.examinees import CALL_TOKENS, Examinee
from tokext_assets.evaluation.abilities.findings import (
    BITS,
    PROBES,
    REPLY_BITS,
    SAVING,
    SCORE,
    TERMS,
    Attribution,
    Finding,
)
from tokext_assets.evaluation.abilities.generation import as_served
from tokext_assets.evaluation.abilities.languages import ANY, ENGLISH, TextLanguage
from tokext_assets.evaluation.abilities.margins import limit_of
from tokext_assets.evaluation.abilities.own_tests import own_trials
from tokext_assets.evaluation.abilities.rounds import CANNOT_DO, FIRST_ROUND, WORST_SHARE_OF_BITS, Sampling, run_rounds
from tokext_assets.evaluation.abilities.tasks import Tasks
from tokext_assets.evaluation.abilities.trials import Probe, ReadingThere, Replying, Trial, WritingBack
from tokext_assets.evaluation.metrics.fertility import TextDigest
from tokext_assets.tokenizer.exchanges import ChatTemplate
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.fitting import UnfitError
from tokext_assets.tokenizer.plain_text import TextEncoder
from tokext_assets.tokenizer.thoughts import THOUGHT_TOKENS, named_in

IDENTIFIED_SENTENCES = 300
LEAST_CONTEXT = 512
PAIR_SENTENCES = 4
"""A pair cannot be cut, so one is taken only if it is within so many times `sentence_tokens`."""
_OWN = ""
"""The place of the user's tests among the sections, whose names are never empty."""


@dataclass(frozen=True)
class Section:
    """An evaluation set."""

    name: str
    role: str
    language: str
    documents: list[list[str]]
    generates: bool
    pairs: Sequence[tuple[str, str]] = ()
    """Its documents, each with its English, where that is given."""


class EvalSuite:
    def __init__(
        self,
        base: TokenizerFiles,
        context: int,
        sections: Sequence[Section],
        own_tests: Sequence[OwnTest],
        settings: AbilitySettings,
        thresholds: Thresholds,
    ) -> None:
        self.base, self.context, self.settings, self.thresholds = base, context, settings, thresholds
        # A passage and its question, with a chat template around them and a reply after, must fit.
        self.sentence_tokens = min(settings.sentence_tokens, context // (2 * PASSAGE))
        self.long_tokens = min(settings.long_tokens or context, context // 2)
        self.samplings: dict[str, list[Sampling]] = {}
        self.left_out: dict[str, list[Finding]] = {}
        self.languages: dict[str, TextLanguage] = {}
        self.unmeasured: list[str] = []
        sections = [replace(each, pairs=self._usable(each.pairs)) for each in sections]
        translated = {each.language for each in sections if each.pairs}
        for section in sections:
            if tasks := self._tasks(section):
                trials = self._trials(section, tasks, has_pairs=section.language in translated)
                self.samplings[section.name] = [self._sampling(trial, section.role) for trial in trials]
                self.languages.setdefault(section.language, tasks.language)
        language = next(iter(self.languages.values()), ANY)
        self.samplings[_OWN] = [
            Sampling(trial, partial(limit_of, role="own", thresholds=thresholds), more_items="add to abilities.prompts")
            for trial in own_trials(own_tests, base, context, language)
        ]

    def judge(self, base: Examinee, arm: Examinee, least_items: int) -> dict[str, Any]:
        """The fields of a record, with `sets` by name."""
        samplings = list(chain.from_iterable(self.samplings.values()))
        for each in samplings if not arm.spellings.new_ids else ():
            each.trial.values.pop(SAVING, None)
        run_rounds(samplings, base, arm, 60 * self.settings.minutes, least_items, self._spare_a_better_writer)
        own = self.samplings[_OWN]
        exchanges = [exchange for each in own for exchange in each.trial.exchanges]
        sets = {name: self._set(name, base, arm) for name in self.samplings if name != _OWN}
        return {
            "sets": {name: found for name, found in sets.items() if found},
            "prompts": pairing.counted_replies(exchanges) if exchanges else None,
            "own_findings": [found for each in own for found in each.findings()],
            "unmeasured": [*self.unmeasured, *dict.fromkeys(each.failure for each in samplings if each.failure)],
            "own_languages": [
                name for name, language in self.languages.items() if any(_tests(each, language) for each in own)
            ],
            "long_tokens": self.long_tokens,
        }

    def longest_text(self) -> int:
        """In tokens, with its reply. A server sets memory aside for it."""
        template = ChatTemplate(TextEncoder(self.base))
        own = (
            prompt
            for each in self.samplings[_OWN]
            if isinstance(each.trial, Replying)
            for prompt in each.trial.prompts(range(each.trial.size))
        )
        sizes = [
            sum(map(len, template.encoder.encode([as_served(template, prompt), *prompt.answers]))) for prompt in own
        ]
        built_in = max(self.long_tokens, 2 * PASSAGE * self.sentence_tokens) + LEAST_CONTEXT
        thought = THOUGHT_TOKENS if named_in("".join(self.base.named_templates().values())) else 0
        return min(
            self.context,
            int(1.2 * max([built_in, *(size + CALL_TOKENS for size in sizes)])) + self.settings.reply_tokens + thought,
        )

    def _usable(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
        """In a random order, since the first of a file are often of one subject."""
        encoder, distinct = TextEncoder(self.base), list(dict.fromkeys(pairs))
        sizes = [list(map(len, self.base.encode(list(side)))) for side in zip(*distinct, strict=True)]
        order = np.random.default_rng(0).permutation(len(distinct))
        kept = [distinct[n] for n in order if max(sizes[0][n], sizes[1][n]) <= PAIR_SENTENCES * self.sentence_tokens]
        plain = [(encoder.without_control(a).strip(), encoder.without_control(b).strip()) for a, b in kept]
        return [(a, b) for a, b in plain if "\n" not in a + b] if len(plain) >= PASSAGE else []

    def _tasks(self, section: Section) -> Tasks | None:
        encoder = TextEncoder(self.base)
        documents = [[plain for text in each if (plain := encoder.without_control(text))] for each in section.documents]
        if (data := EvalData(documents, self.base, self.sentence_tokens)).size < PASSAGE:
            self.unmeasured.append(
                f"{section.name} has {data.size} sentences that are not in the training text, and the tests need "
                f"{PASSAGE}: give it more text"
            )
            return None
        name = "the same language" if section.role == "reference" else section.language.replace("_", " ").title()
        sample = map("".join, data.sentences(IDENTIFIED_SENTENCES, seed=0))
        return Tasks(data, TextLanguage.of(name, sample), self.long_tokens)

    def _trials(self, section: Section, tasks: Tasks, has_pairs: bool) -> Iterator[Trial]:
        size, language, left_out = tasks.data.size, tasks.language, self.left_out.setdefault(section.name, [])
        # Terms stand at random in the reference's sentences, so only recalling them says anything.
        yield from (
            Probe(probe, tasks.data)
            for probe in PROBES
            if section.name != TERMS or probe in ("context", *RECALL_PROBES)
        )
        for task in ("reading", "writing") if section.pairs else ():
            prompts = partial(tasks.parallel, section.pairs, task)
            yield Replying(task, len(section.pairs), [SCORE, REPLY_BITS], prompts, language)
        if not section.generates:
            return
        yield Replying("copy", size, [SCORE], tasks.copy, language)
        if section.role != "reference":
            yield Replying("passage", size - PASSAGE + 1, [SCORE], tasks.passage, language)
        if section.name == TERMS:
            return
        measures = [
            REPLY_BITS,
            "wrong_language",
            "loops",
            "broken_utf8",
            "too_short",
            *[SAVING] * (section.role == "heldout"),
        ]
        yield Replying("open", size, measures, tasks.open, language)
        if section.role == "reference":
            return
        if not has_pairs and language.name != ENGLISH.name:
            yield from (ReadingThere(tasks), WritingBack(tasks))
        if self.context < LEAST_CONTEXT:
            left_out += [Finding(task, SCORE, left_out="the context is too short") for task in ("long", "tools")]
            return
        yield Replying("long", size, [SCORE, "never_stops"], tasks.long, language)
        try:
            tasks.tools(range(1))
            yield Replying("tools", size, [SCORE], tasks.tools, language)
        except UnfitError:
            left_out.append(Finding("tools", SCORE, left_out="the base has no chat template with tools"))

    def _sampling(self, trial: Trial, role: str) -> Sampling:
        key = "texts" if isinstance(trial, Probe) else "prompts_per_task"
        limit = partial(limit_of, role=role, thresholds=self.thresholds)
        return Sampling(trial, limit, getattr(self.settings, key), f"abilities.{key}")

    def _spare_a_better_writer(self) -> None:
        """Where the base cannot write the language, a model that predicts real text better need not write like it."""
        for samplings in self.samplings.values():
            by_task = {each.trial.task: each for each in samplings if isinstance(each.trial, Replying)}
            writing = by_task["writing"].settled.get(SCORE) if "writing" in by_task else None
            if not (writing and writing.left_out and "open" in by_task):
                continue
            (context,) = next(each for each in samplings if each.trial.task == "context").findings()
            if context.estimate and context.estimate.interval.value < 1:
                by_task["open"].leave_out([REPLY_BITS], CANNOT_DO)

    def _set(self, name: str, base: Examinee, arm: Examinee) -> dict[str, Any] | None:
        trials = [each.trial for each in self.samplings[name]]
        found = [finding for each in self.samplings[name] for finding in each.findings()] + self.left_out[name]
        ratios = {each.task: each.estimate.interval for each in found if each.measure == BITS and each.estimate}
        if "context" not in ratios:
            self.unmeasured.append(f"the context probe could not be measured on {name}")
            return None
        read = [each for trial in trials if isinstance(trial, Probe) for each in trial.read]
        bits, digest = pairing.probe_bits(*zip(*read, strict=True)), TextDigest()
        for item, _, _ in read:
            digest.add(item.text.encode())
        exchanges = [exchange for trial in trials for exchange in trial.exchanges]
        replies = pairing.counted_replies(exchanges) if exchanges else None
        agreement = pairing.agreement_of(of_arm for _, _, of_arm in read)

        def figures(side: str, examinee: Examinee) -> dict[str, Any]:
            own = {f"{probe}_bpb": sum(getattr(each, side)) / sum(each.bytes) for probe, each in bits.items()}
            own |= {f"{each.task}_score": getattr(each, side) for each in found if each.measure == SCORE}
            if replies:
                own |= {"tasks": replies.right.of, "tasks_right": getattr(replies.right, side)}
                own |= {"replies": replies.faulty.of, "faulty_replies": getattr(replies.faulty, side)}
            return own | {"text_fingerprint": str(digest), "dtype": examinee.dtype}

        against_base = {f"{probe}_ratio": ratio.value for probe, ratio in ratios.items()}
        tokens = [pair for trial in trials if isinstance(trial, Replying) for pair in trial.tokens]
        gain = sequential.ratio_of([own for own, _ in tokens], [old for _, old in tokens], WORST_SHARE_OF_BITS)
        is_terms = name == TERMS
        return {
            "vs_base": ratios["context"].plus(-1),
            "base": figures("base", base),
            "arm": figures("arm", arm) | against_base | {"agreement_share": agreement and agreement.value},
            "ratios": {probe: ratio for probe, ratio in ratios.items() if not is_terms or probe in RECALL_PROBES},
            "agreement": agreement,
            "generation": replies,
            "findings": [each for each in found if not (is_terms and each.task == "context")],
            "writing_gain": gain and gain.interval,
            "attribution": None if is_terms else _attribution(trials, arm),
        }


def _attribution(trials: Sequence[Trial], arm: Examinee) -> Attribution | None:
    first = (each for trial in trials for each in islice(trial.read, 2 * FIRST_ROUND) if is_comparable(*each[1:]))
    if not (arm.spellings.new_ids and (read := list(first))):
        return None
    items, of_base, of_arm = zip(*read, strict=True)
    return attribution_of(of_base, of_arm, arm.in_old_tokens(items))


def _tests(own: Sampling, language: TextLanguage) -> bool:
    """Whether these tests of the user's have a score, and mostly hold that language."""
    texts = [(each.prompt, each.base.text) for each in own.trial.exchanges]
    held = sum(any(map(language.is_found_in, each)) for each in texts)
    return 2 * held > len(texts) and any(each.measure == SCORE and not each.left_out for each in own.findings())
