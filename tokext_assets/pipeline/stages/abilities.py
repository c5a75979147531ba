"""The ability report. Like BPB, the base is measured once for all the arms of a language."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from tokext_assets.config.evaluation import RECALL_PROBES
from tokext_assets.config.recipe import Recipe
from tokext_assets.config.spec import REFERENCE
from tokext_assets.corpus.chat import dialogue_text
from tokext_assets.corpus.documents import first_documents
from tokext_assets.corpus.prompts import read_prompts
from tokext_assets.evaluation.abilities import harness
from tokext_assets.evaluation.abilities.findings import TERMS
from tokext_assets.evaluation.metrics.overlap import unseen_sentences
from tokext_assets.evaluation.readiness import AbilityMetric
from tokext_assets.evaluation.results import AbilityRecord, Lineage, Record
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import ArtifactStage, Input, Markdown, Report
from tokext_assets.pipeline.stages.bpb import BPB
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.stages.corpus import CORPUS
from tokext_assets.pipeline.stages.eval_sets import SCORED_SETS, ScoredText, prepare_to_score, scored_texts
from tokext_assets.pipeline.stages.tokenizer import own_tokens
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.report import abilities
from tokext_assets.report.tables import fenced
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.notices import log

CANDIDATE_CHARS, MAX_DOCUMENT_CHARS = 1_000_000, 5000
"""Sentences are drawn from this much of a set, and of each of its documents."""


def _own_tests(step: Step) -> str | None:
    settings, files = step.settings.abilities, []
    if settings.prompts:
        if not (path := Path(settings.prompts)).is_file():
            raise UserError(f"abilities.prompts: {path} is not a file. Check the path.")
        files.append(path)
    if settings.lm_eval_folder:
        if not (folder := Path(settings.lm_eval_folder)).is_dir():
            raise UserError(f"abilities.lm_eval_folder: {folder} is not a folder. Check the path.")
        files += sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return step.inputs.files(repr(files), files) if files else None


OWN_TESTS = Input("own_tests", "your prompts or lm-eval's task files", _own_tests)


class AbilityReport(Report):
    """Whether the model can still read, copy and answer, beside its base: what readiness is judged on."""

    asset = "ability_report"
    scored: ArtifactStage = CHECKPOINT
    version = 2
    needs = (CHECKPOINT, SCORED_SETS, OWN_TESTS)
    after = (BPB,)  # Readiness reads the two together.
    reads = ("abilities", "bpb")
    hardware = "bpb"
    kinds = frozenset({"pytorch"})
    metric = AbilityMetric()

    def ignored(self, settings: Recipe) -> set[str]:
        of_bpb = {f"bpb.{key}" for key in vars(settings.bpb)} - {"bpb.dtype"}
        return of_bpb | {"abilities.prompts", "abilities.lm_eval_folder"}

    def own_keys(self, step: Step, needs: Lineage) -> Lineage:
        theirs = step.of(CHECKPOINT).lineage
        protocol = ABILITIES.key(self.counted_settings(step), needs.get(OWN_TESTS.name), own_tokens(step).terms)
        return {"base": fingerprint(theirs["base_tokenizer"], theirs["base_weights"]), "ability_protocol": protocol}

    def check_ready_to_run(self, step: Step) -> None:
        if step.settings.abilities.prompts:
            read_prompts(Path(step.settings.abilities.prompts))
        if step.settings.abilities.lm_eval_tasks:
            harness.task_manager(step.settings.abilities)

    def is_measured(self, step: Step) -> bool:
        return all(step.store.has(_address(step, step.lineage[key])) for key in ("base", self.scored.name))

    def measure(self, step: Step) -> dict[str, Any]:
        return self.findings(step, step.open(step.folder(self.scored)), step.lineage[self.scored.name])

    def findings(self, step: Step, model: Checkpoint, weights: str) -> dict[str, Any]:
        """`weights` is the key of `model`."""
        from tokext_assets.evaluation.abilities.data import with_terms
        from tokext_assets.evaluation.abilities.suite import EvalSuite, Section

        settings, texts = step.settings.abilities, scored_texts(step)
        start = prepare_to_score(step)
        own_prompts = read_prompts(Path(settings.prompts)) if settings.prompts else []
        sections = [Section(text.name, _sentences(step, text), generates=not text.own) for text in texts]
        if terms := own_tokens(step).terms:
            sections.append(Section(TERMS, with_terms(sections[-1].documents, terms), generates=True))
        suite = EvalSuite.of(step.base, start, sections, own_prompts, settings)
        addresses = [_address(step, key) for key in (step.lineage["base"], weights)]
        # The device is taken before any measurement's lock: in the other order, two arms could wait for each other.
        with nullcontext(step.settings.bpb) if all(map(step.store.has, addresses)) else step.device() as hardware:

            def answers_of(name: str, model: Checkpoint, of_base: Any) -> Any:
                log.info("%s: testing the abilities of %s", step, name)
                return suite.answers_of(model, hardware, of_base)

            base = step.store.measured(addresses[0], lambda: answers_of("the base", step.base, None))
            arm = step.store.measured(
                addresses[1], lambda: answers_of(f"the {self.scored.asset.replace('_', ' ')}", model, base)
            )
        found = suite.scored(base, arm, step.language.script_chars)
        keys = step.lineage["base"], step.lineage["ability_protocol"]
        return found | {"sets": list(_described(step, texts, found["sets"], keys))}

    def describe_record(self, record: Record) -> dict[str, Any]:
        assert isinstance(record, AbilityRecord)
        first = dict(record.sets[0].arm) if record.sets else {}
        return {
            figure.name: first[figure.name] for figure in self.metric.figures if first.get(figure.name) is not None
        } | {
            "abilities": Markdown(fenced(abilities.as_text([(record.method, record)]))),
            "replies": Markdown(fenced(abilities.replies_text(record.method, abilities.examples_of(record)))),
            "result_id": record.result_id,
        }


def _address(step: Step, weights: str) -> Address:
    counted = ("base", "ability_protocol", SCORED_SETS.name, *CORPUS.key_names())
    return step.address("abilities", weights, [step.lineage[name] for name in counted])


def _sentences(step: Step, text: ScoredText) -> list[list[str]]:
    """By document. Held-out documents may still share sentences with those that an initialiser trains on."""

    def find() -> list[list[str]]:
        candidates = first_documents(map(dialogue_text, text.documents(step)), CANDIDATE_CHARS, MAX_DOCUMENT_CHARS)
        return unseen_sentences(candidates, text.training_text(step), text.cleaner())

    corpora = [step.lineage[name] for name in CORPUS.key_names()]
    return step.store.measured(step.address("sentences", corpora, text.fingerprint), find)


def _described(step: Step, texts: list[ScoredText], sets: dict[str, Any], keys: Any) -> Iterator[dict[str, Any]]:
    described = {text.name: text.described(step) for text in texts}
    if TERMS in sets:  # Terms stand at random in the reference's sentences, so only recalling them says anything.
        ratios = {probe: ratio for probe, ratio in sets[TERMS]["ratios"].items() if probe in RECALL_PROBES}
        sets[TERMS] |= {"ratios": ratios}
        described[TERMS] = described[REFERENCE] | {"eval_set": TERMS, "role": "extra"}
    for name in filter(sets.__contains__, described):
        yield (
            described[name] | sets[name] | {"comparison_key": fingerprint(keys, sets[name]["arm"]["text_fingerprint"])}
        )


ABILITIES = AbilityReport()
