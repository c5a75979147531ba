"""The bits-per-byte report.

Windows are cut where the base's tokenizer fills them, so every arm of a base is scored on the same spans, and the
base only once.
"""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache, partial
from itertools import islice
from typing import Any

from tokext_assets.config.evaluation import BpbSettings
from tokext_assets.config.recipe import Recipe
from tokext_assets.config.spec import EARLIER
from tokext_assets.corpus.chat import Reply, last_reply, reply_after
from tokext_assets.evaluation import advice
from tokext_assets.evaluation.metric import Criterion, Metric
from tokext_assets.evaluation.results import Lineage, base_key
from tokext_assets.evaluation.statistics import Change
from tokext_assets.evaluation.tables import CHANGE, Figure
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import ArtifactStage, Report
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.stages.eval_sets import SCORED_SETS, ScoredText, prepare_to_score, scored_texts
from tokext_assets.pipeline.stages.fertility import FERTILITY
from tokext_assets.pipeline.stages.prior_languages import languages_of
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.notices import log
from tokext_assets.utils.text import up_to_a_space

GUESSING = 0.95
MAX_DOCUMENT_SHARE = 10
"""Under `max_bytes`, a document is cut to this part of it, so that one long one cannot be the whole sample."""


def _of_prior_languages(record: Any) -> Change | None:
    changes = [scored.vs_base for scored in record.sets if scored.role == EARLIER]
    return max(changes, key=lambda change: change.value) if len(changes) == len(record.earlier_languages) else None


def _of_a_guessing_base(record: Any, excess: float) -> str | None:
    """A model that guesses pays log(vocabulary size) for each token, so any new token raises its loss."""
    if not (rows := getattr(record, "embedding_rows", None)):
        return None
    loss, chance = next(s.base.loss for s in record.sets if s.role == "reference"), math.log(rows["base"])
    if loss > GUESSING * chance and excess <= math.log(rows["resized"]) / chance - 1:
        return "the base predicts no better than chance, so that says nothing"
    return None


class BpbReport(Report):
    """Bits per byte, for the arm and its base, on each evaluation set."""

    asset = "bpb_report"
    scored: ArtifactStage = CHECKPOINT
    version = 2
    needs = (CHECKPOINT, SCORED_SETS)
    after = (FERTILITY,)  # A comparison reads the two together.
    reads = ("bpb",)
    hardware = "bpb"
    kinds = frozenset({"pytorch"})
    metric = Metric(
        name="bpb",
        title="BPB",
        change_in="BPB",
        other_kinds=("trained",),
        figures=(
            Figure("bpb", compared=True, header="BPB"),
            Figure("loss"),
            *CHANGE,
            *(Figure(name, int) for name in ("num_docs", "num_tokens", "num_bytes", "max_length", "stride")),
            *(Figure(name, str) for name in ("windows", "dtype", "label", "text_start")),
        ),
        per_document=(Figure("nats"), Figure("tokens", int), Figure("bytes", int)),
        criteria=(
            Criterion(
                "reference_bpb",
                "max_reference_bpb_increase",
                lambda record: next(s.vs_base for s in record.sets if s.role == "reference"),
                "reference BPB {value:+.1%} (at most {threshold:+.1%})",
                unmeasured="reference BPB not measured",
                says_nothing=_of_a_guessing_base,
                remedy=advice.to_keep_the_reference,
            ),
            Criterion(
                "earlier_bpb",
                "max_reference_bpb_increase",
                _of_prior_languages,
                "an earlier language's BPB {value:+.1%} (at most {threshold:+.1%})",
                unmeasured="an earlier language of the base is not scored: set corpora.<language>.path",
                applies=lambda record: bool(getattr(record, "earlier_languages", None)),
                is_usual=False,
                remedy=advice.to_keep_the_reference,
            ),
            Criterion(
                "parameters_saved",
                "min_parameters_saved",
                lambda record: -record.parameters_added / record.base_parameters,
                "{value:.1%} fewer parameters (at least {threshold:.0%})",
                applies=lambda record: record.settings["method"] == "trim" and hasattr(record, "base_parameters"),
                is_usual=False,
                remedy=lambda _: "Lower vocab_size, or keep the base: its vocabulary is a small part of it.",
            ),
        ),
    )

    def ignored(self, settings: Recipe) -> set[str]:
        return {"bpb.device", "bpb.batch_tokens"}

    def own_keys(self, step: Step, needs: Lineage) -> Lineage:
        return {
            "base": base_key(step.of(CHECKPOINT).lineage),
            "protocol": fingerprint(self.counted_settings(step)["bpb"]),
        }

    def is_measured(self, step: Step) -> bool:
        return all(
            step.store.has(at) for key in ("base", self.scored.name) for at in _addresses(step, step.lineage[key])
        )

    def measure(self, step: Step) -> dict[str, Any]:
        report = (extended := self.extended(step)).init_report
        kept = {key: report[key] for key in ("parameters_added", "parameters_per_token")} | {"engine": report["method"]}
        kept |= {"base_parameters": report.get("base_parameters"), "earlier_languages": self.prior_languages(step)}
        kept["embedding_rows"] = {"base": report["base_rows"], "resized": report["rows"]}
        sets = self.sets(step, step.open(step.folder(self.scored)), step.lineage[self.scored.name])
        if (reference := scored_texts(step)[-1]).sampled_docs:
            (kept["sampled_reference"],), _ = FERTILITY.sets(
                step.of(FERTILITY), [reference], lambda: extended.tokenizer, step.lineage["tokenizer"], ()
            )
        return kept | {"sets": sets}

    def extended(self, step: Step) -> Checkpoint:
        """A checkpoint with the arm's tokenizer, and the report of its resizing."""
        return step.open(step.folder(CHECKPOINT))

    def prior_languages(self, step: Step) -> list[str]:
        return [text.name for text in languages_of(step)]

    def sets(self, step: Step, model: Checkpoint, weights: str) -> list[dict[str, Any]]:
        """`weights` is the key of `model`."""
        base, protocol = step.lineage["base"], step.lineage["protocol"]
        # One model after the other, so that only one is in memory.
        of_base = _scores(step, step.base, base, "the base")
        of_arm = _scores(step, model, weights, f"the {self.scored.asset.replace('_', ' ')}")
        sets = []
        for text, theirs, own in zip(scored_texts(step), of_base, of_arm, strict=True):
            paired, comparable_by = [side["documents"]["nats"] for side in (theirs, own)], own["text_fingerprint"]
            sets.append(self.scored_set(text.described(step), theirs, own, paired, base, comparable_by, protocol))
        return sets


def _addresses(step: Step, weights: str) -> list[Address]:
    cut_by = (step.lineage["base_tokenizer"], step.lineage["protocol"])
    return [step.address("bpb", weights, *cut_by, text.fingerprint) for text in scored_texts(step)]


def _scores(step: Step, model: Checkpoint, weights: str, name: str) -> list[dict[str, Any]]:
    addresses, start = _addresses(step, weights), prepare_to_score(step)

    @cache
    def scorer(settings: BpbSettings) -> Any:
        from tokext_assets.evaluation.metrics.bpb import Protocol, Scorer

        log.info("%s: scoring %s", step, name)
        protocol = Protocol.fitting(settings, True, [step.base])
        files = model.tokenizer.starting_with((model != step.base and model.trained_start) or start)
        return Scorer(model.load(settings), files, protocol)

    def scores(settings: BpbSettings, text: ScoredText) -> dict[str, Any]:
        own = scorer(settings)
        return own.summary(_capped(step, text)) | own.protocol.describe() | {"dtype": own.lm.dtype}

    def measured(settings: BpbSettings, address: Address, text: ScoredText) -> dict[str, Any]:
        return step.store.measured(address, partial(scores, settings, text))

    # The device is taken before any score's lock: in the other order, two arms could each wait for the other.
    with nullcontext(step.settings.bpb) if all(map(step.store.has, addresses)) else step.device() as settings:
        try:
            return [measured(settings, *pair) for pair in zip(addresses, scored_texts(step), strict=True)]
        finally:
            scorer.cache_clear()  # The model leaves the GPU before the lock does.


def _capped(step: Step, text: ScoredText) -> Iterator[str]:
    max_docs, max_bytes = step.settings.bpb.max_docs, step.settings.bpb.max_bytes
    size, longest = 0, max(1000, max_bytes // MAX_DOCUMENT_SHARE)
    for document in islice(map(last_reply, text.documents(step)), max_docs if max_docs > 0 else None):
        if max_bytes > 0 and len(encoded := document.encode()) > longest:
            cut = encoded[:longest].decode(errors="ignore")
            cut = up_to_a_space(cut, 0.9 * len(cut))
            document = reply_after(document.asked, cut) if isinstance(document, Reply) else cut
        yield document
        size += len(document.encode())
        if 0 < max_bytes <= size:
            return


BPB = BpbReport()
