"""The fertility report."""

from collections.abc import Callable, Sequence
from dataclasses import astuple
from statistics import fmean
from typing import Any

import numpy as np

from tokext_assets.config.spec import EARLIER, HELDOUT, REFERENCE
from tokext_assets.corpus.chat import dialogue_text
from tokext_assets.corpus.documents import parallel_of, read_documents
from tokext_assets.evaluation import advice
from tokext_assets.evaluation.metric import Criterion, Metric
from tokext_assets.evaluation.metrics.fertility import measure_fertility, parity, traffic_changes
from tokext_assets.evaluation.results import Lineage
from tokext_assets.evaluation.statistics import Change, paired_change
from tokext_assets.evaluation.tables import CHANGE, Figure
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import Report
from tokext_assets.pipeline.stages.eval_sets import COUNTED_SETS, ScoredText, counted_texts, heldout_texts
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.token_ids import new_ids_of
from tokext_assets.utils.notices import warn

_TRAFFIC = ("prompt", "completion")
_KEPT_OF_SUMMARY = (
    "tokens_spliced",
    "final_vocab_size",
    "pretokenizer",
    "reference_changed_share",
    "budget_curve",
    "corpus_curve",
    "samples",
    "longer_words",
    "reference_changed_tokens",
    "freed",
    "own_tokens",
    "saving_with_phrases",
    "decomposed",
)


def _saves(record: Any) -> bool:
    """Whether fewer tokens are what the arm is for."""
    return bool(record.settings["extension_size"] and record.settings["method"] != "trim")


def _least_saving(record: Any) -> Change | None:
    """Over the languages, each the weighted mean of its sources.

    Of conversations it is that in what is said, since no vocabulary shortens the template or a tool's schema.
    """
    heldout, changes = [each for each in record.sets if each.role == HELDOUT], []
    for language in dict.fromkeys(each.eval_language for each in heldout):
        sets = [each for each in heldout if each.eval_language == language]
        ends = zip(*(astuple(each.dialogue_vs_base or each.vs_base) for each in sets), strict=True)
        weights = [each.weight for each in sets]
        means: Any = (None if None in end else fmean(end, weights) for end in ends)
        changes.append(Change(*means))
    return -max(changes, key=lambda change: change.value) if changes else None


class FertilityReport(Report):
    """Tokens per word, for the arm and its base, on each evaluation set. Conversations count as they are served."""

    asset = "fertility_report"
    version = 2
    needs = (TOKENIZER, COUNTED_SETS)
    goes_with = TOKENIZER
    metric = Metric(
        name="fertility",
        title="fertility",
        change_in="tokens",
        figures=(
            Figure("fertility", compared=True, header="fertility", needs_words=True),
            Figure("bytes_per_token", compared=True, header="bytes/token", format=".2f"),
            Figure("chars_per_token"),
            Figure("parity", compared=True, header="parity", format=".2f"),
            *CHANGE,
            Figure("new_tokens_used_share"),
            *(Figure(name, int, compared=name == "tokens") for name in ("docs", "words", "tokens", "bytes")),
            Figure("requests", int),
            *(Figure(f"{kind}_tokens", int) for kind in _TRAFFIC),
            *(
                Figure(f"{kind}_tokens_vs_base", compared=True, header=f"{kind} tokens", format="+.1%")
                for kind in _TRAFFIC
            ),
            Figure("tokens_spliced", int),
            Figure("overlapping_docs", int),
        ),
        criteria=(
            Criterion(
                "token_reduction",
                "min_token_reduction",
                _least_saving,
                "{value:.1%} fewer tokens (at least {threshold:.0%})",
                applies=_saves,
                remedy=advice.to_save_more,
                remark=advice.of_traffic,
            ),
            Criterion(
                "token_increase",
                "max_token_increase",
                lambda record: max((s.vs_base for s in record.sets if s.role != "extra"), key=lambda c: c.value),
                "protected text takes {value:+.1%} tokens (at most {threshold:+.1%})",
                applies=lambda record: record.settings["method"] == "swap" or not _saves(record),
                is_usual=False,
                remedy=advice.to_grow_less,
            ),
            Criterion(
                "unused_new_tokens",
                "max_unused_new_tokens",
                lambda record: record.unused_share if _least_saving(record) else None,
                "{value:.0%} of new tokens unused (at most {threshold:.0%})",
                applies=lambda record: bool(record.settings["extension_size"]),
                remedy=advice.to_use_more,
            ),
        ),
    )

    def own_keys(self, step: Step, needs: Lineage) -> Lineage:
        return super().own_keys(step, needs) | {"base": step.of(TOKENIZER).lineage["base_tokenizer"]}

    def measure(self, step: Step) -> dict[str, Any]:
        summary = (tokenizer := TOKENIZER.opened(step)).summary
        # The user's own tokens are wanted, whether or not these texts use them.
        learned = new_ids_of(summary, "learned_ids")
        texts = counted_texts(step)
        # A tokenizer, and data for Megatron, are of use without a verdict. Whatever scores a model refuses.
        if seen := next((text for text in heldout_texts(step) if text.is_all_seen(step)), None):
            warn(seen.why_unscored)
            texts = [text for text in texts if text.role != HELDOUT]
        sets, used = self.sets(step, texts, lambda: tokenizer.files, step.lineage["tokenizer"], learned)
        kept = {key: summary.get(key) for key in _KEPT_OF_SUMMARY}
        kept["ran_out"] = summary["tokens_spliced"] < summary["tokens_requested"]
        return kept | {"unused_share": 1 - len(used) / len(learned) if learned else 0, "sets": sets}

    def sets(
        self,
        step: Step,
        texts: Sequence[ScoredText],
        files: Callable[[], TokenizerFiles],
        key: str,
        new_tokens: Sequence[int],
    ) -> tuple[list[dict[str, Any]], set[int]]:
        """And the new tokens that the target language's sets use. `key` is that of `files`."""
        sets, lineage = [], step.lineage
        used: set[int] = set()
        for text in texts:
            base = _counted(step, text, lineage["base_tokenizer"], lambda: step.base.tokenizer, ())
            own = _counted(step, text, key, files, new_tokens)
            own |= traffic_changes(base, own)
            used_here = own.pop("new_tokens", ())
            used.update(used_here if text.role not in (EARLIER, REFERENCE) else ())
            described = text.described(step) | {"overlapping_docs": len(text.overlapping(step))}
            if "dialogue_group_tokens" in own:
                said = paired_change(base.pop("dialogue_group_tokens"), own.pop("dialogue_group_tokens"))
                described["dialogue_vs_base"] = vars(said)
            paired = [base["group_tokens"], own["group_tokens"]]
            sets.append(self.scored_set(described, base, own, paired, lineage["base"], own["text_fingerprint"]))
        return sets, used


def _counted(
    step: Step, text: ScoredText, tokenizer: str, files: Callable[[], TokenizerFiles], new_tokens: Sequence[int]
) -> dict[str, Any]:
    def measure() -> dict[str, Any]:
        found = measure_fertility(files(), text.documents(step), f"the evaluation set {text.name}")
        figures = found.totals() | found.metrics(new_tokens) | {"parity": None}
        if text.own and text.own.parallel:
            english = parallel_of(text.own, step.inputs.pinned(text.own.parallel))
            translations = text.without_overlap(step, read_documents(english))
            figures["parity"] = parity(files(), found, translations, english.label)
        if found.traffic:
            said = measure_fertility(files(), map(dialogue_text, text.documents(step)), text.name)
            figures["dialogue_group_tokens"] = said.group_tokens
        if new_tokens:
            figures["new_tokens"] = np.flatnonzero(found.uses.take(new_tokens))
        return figures | {"group_tokens": found.group_tokens, "text_fingerprint": found.text_fingerprint}

    return step.store.measured(step.address("fertility", tokenizer, text.fingerprint), measure)


FERTILITY = FertilityReport()
