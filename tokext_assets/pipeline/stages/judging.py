"""Sets a model beside its base on an arm's texts, whichever runtime each of them needs."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from tokext_assets.config.evaluation import Windowing
from tokext_assets.config.spec import REFERENCE
from tokext_assets.corpus.chat import dialogue_text
from tokext_assets.corpus.documents import first_documents, parallel_of, read_documents
from tokext_assets.corpus.prompts import read_tests
from tokext_assets.evaluation.abilities import harness
from tokext_assets.evaluation.abilities.findings import TERMS
from tokext_assets.evaluation.metrics.overlap import unseen_sentences
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stages.corpus import CORPUS
from tokext_assets.pipeline.stages.eval_sets import SCORED_SETS, ScoredText, prepare_to_score, scored_texts
from tokext_assets.pipeline.stages.tokenizer import own_tokens
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.notices import log

if TYPE_CHECKING:
    from tokext_assets.evaluation.abilities.suite import Section
    from tokext_assets.model.runtime import Runtime

CANDIDATE_CHARS, MAX_DOCUMENT_CHARS, MAX_PAIRS = 1_000_000, 5000, 20_000
"""Sentences are drawn from this much of a set, and of each of its documents."""
ITEMS_AFTER_TRAINING = 32
"""Of each task, even once another has failed. An untrained model is expected to fail, and gets no more than decides."""
LONG_ON_A_CPU, LONG_ON_A_GPU = 512, 4096
SHARE_FOR_BOTH = 0.2
"""Both models stay loaded if the base's files take at most this much of the memory."""


@dataclass(frozen=True)
class Weights:
    key: str
    files: TokenizerFiles
    run: Callable[[TokenizerFiles, Windowing, int], AbstractContextManager["Runtime"]]
    """Given its tokenizer with the tokens that start a text, the hardware, and the longest text."""
    checkpoint: Checkpoint | None = None
    """None for a GGUF."""
    start: Sequence[str] = ()
    """Of a text, if it was trained with one."""


def of_checkpoint(checkpoint: Checkpoint, key: str) -> Weights:
    @contextmanager
    def run(files: TokenizerFiles, hardware: Windowing, _: int) -> Iterator["Runtime"]:
        from tokext_assets.model.runtime import InTransformers

        yield InTransformers(checkpoint.load(hardware), files, hardware.batch_tokens)

    return Weights(key, checkpoint.tokenizer, run, checkpoint, checkpoint.trained_start)


def of_gguf(path: Path, files: TokenizerFiles, key: str, start: Sequence[str] = ()) -> Weights:
    from tokext_assets.model.devices import gpu_uuids
    from tokext_assets.serving.runtime import GgufFile, in_llama_cpp

    file = GgufFile(path)

    def run(files: TokenizerFiles, hardware: Windowing, context: int) -> AbstractContextManager["Runtime"]:
        return in_llama_cpp(file, files, context, gpu_uuids(str(hardware.device)))

    return Weights(key, files, run, start=start)


def address_of(step: Step, base: str, arm: str) -> Address:
    counted = ("ability_protocol", SCORED_SETS.name, *CORPUS.key_names())
    return step.address("abilities", base, arm, [step.lineage[name] for name in counted])


def judged(step: Step, base: Weights, arm: Weights, is_trained: bool) -> dict[str, Any]:
    """The fields of an ability record."""
    address, start, texts = address_of(step, base.key, arm.key), prepare_to_score(step), scored_texts(step)
    sections = [] if step.store.has(address) else _sections(step, texts)
    # The device is taken before any measurement's lock: in the other order, two arms could wait for each other.
    with nullcontext(step.settings.bpb) if not sections else step.device() as hardware:
        least = ITEMS_AFTER_TRAINING if is_trained else 0
        found = step.store.measured(address, partial(_measure, step, base, arm, sections, start, hardware, least))
    described = {text.name: text.described(step) for text in texts}
    described[TERMS] = described[REFERENCE] | {"eval_set": TERMS, "role": "extra"}
    keys = base.key, step.lineage["ability_protocol"]
    sets = [
        described[name] | own | {"comparison_key": fingerprint(keys, own["base"])}
        for name in described
        if (own := found["sets"].get(name))
    ]
    return found | {"sets": sets}


def _measure(
    step: Step,
    base: Weights,
    arm: Weights,
    sections: list["Section"],
    start: list[str],
    hardware: Windowing,
    least: int,
) -> Any:
    from tokext_assets.evaluation.abilities.examinees import Model, examinees
    from tokext_assets.evaluation.abilities.suite import EvalSuite
    from tokext_assets.model.devices import memory_of

    settings = step.settings.abilities
    files = [base.files.starting_with(start), arm.files.starting_with(arm.start or start)]
    own_tests = read_tests(Path(settings.prompts)) if settings.prompts else []
    if not settings.long_tokens:  # A CPU reads some hundred tokens a second, and a test needs 90 prompts.
        settings = settings.model_copy(
            update={"long_tokens": LONG_ON_A_CPU if hardware.device == "cpu" else LONG_ON_A_GPU}
        )
    context = step.base.context_length or sys.maxsize
    suite = EvalSuite(files[0], context, sections, own_tests, settings, step.settings.thresholds)
    longest, setting = suite.longest_text(), (step.lineage["base"], hardware.dtype, start)
    of_base, of_arm = (
        Model(fingerprint(each.key, setting), own, partial(each.run, own, hardware, longest))
        for each, own in zip((base, arm), files, strict=True)
    )
    size = sum(shard.stat().st_size for shard in step.base.layout.shards)
    holds_both = size <= SHARE_FOR_BOTH * memory_of(str(hardware.device)) / (2 if hardware.dtype == "float32" else 1)

    def remember(key: str, find: Callable[[], Any]) -> Any:
        return step.store.measured(step.address("answers", key), find)

    log.info("%s: testing abilities, for up to %g minute(s)", step, settings.minutes)
    with examinees(of_base, of_arm, settings.reply_tokens, holds_both, remember) as pair:
        found: dict[str, Any] = suite.judge(*pair, least) | {"benchmarks": []}
        if settings.lm_eval_tasks and base.checkpoint and arm.checkpoint:
            scores = [
                each.asked(("lm-eval", step.lineage["ability_protocol"]), partial(harness.run_tasks, own, settings))
                for each, own in zip(pair, (base.checkpoint, arm.checkpoint), strict=True)
            ]
            found["benchmarks"] = [harness.compared(*each) for each in zip(*scores, strict=True)]
    return to_jsonable_python(found)


def _sections(step: Step, texts: list[ScoredText]) -> list["Section"]:
    from tokext_assets.evaluation.abilities.data import with_terms
    from tokext_assets.evaluation.abilities.suite import Section

    sections = []
    for text in texts:
        language = text.described(step)["eval_language"]
        sections.append(
            Section(text.name, text.role, language, _sentences(step, text), not text.own, _pairs(step, text))
        )
    if terms := own_tokens(step).terms:
        sections.append(Section(TERMS, "extra", REFERENCE, with_terms(sections[-1].documents, terms), generates=True))
    return sections


def _sentences(step: Step, text: ScoredText) -> list[list[str]]:
    """By document. Held-out documents may still share sentences with those that an initialiser trains on."""

    def find() -> list[list[str]]:
        candidates = first_documents(map(dialogue_text, text.documents(step)), CANDIDATE_CHARS, MAX_DOCUMENT_CHARS)
        return unseen_sentences(candidates, text.training_text(step), text.cleaner())

    corpora = [step.lineage[name] for name in CORPUS.key_names()]
    return step.store.measured(step.address("sentences", corpora, text.fingerprint), find)


def _pairs(step: Step, text: ScoredText) -> list[tuple[str, str]]:
    """The fertility report has refused two sides of unequal length."""
    if not (text.own and text.own.parallel):
        return []
    english = text.without_overlap(step, read_documents(parallel_of(text.own, step.inputs.pinned(text.own.parallel))))
    pairs = islice(zip(text.documents(step), english, strict=False), MAX_PAIRS)
    return [(own, other) for own, other in pairs if max(len(own), len(other)) <= MAX_DOCUMENT_CHARS]
