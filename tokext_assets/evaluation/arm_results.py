"""One arm's latest results, as the comparison is given them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from tokext_assets.config.recipe import Thresholds
from tokext_assets.evaluation import speed
from tokext_assets.evaluation.results import (
    AbilityRecord,
    BpbRecord,
    FertilityRecord,
    Record,
    TrainedRecord,
)
from tokext_assets.evaluation.statistics import Change

QUANTISED = "gguf_model"
"""The label of an arm's quantised GGUF."""


@dataclass(frozen=True)
class ArmResults:
    recipe_name: str
    records: dict[str, Record]
    """The latest of each report, all of one tokenizer."""
    superseded: list[Record]
    """Those of an earlier tokenizer."""
    trained: list[Record]
    """The latest of each kind, for each label that was given to `score`."""
    thresholds: Thresholds | None
    stale: list[str]
    stale_by_row: Mapping[str | None, list[str]] = field(default_factory=dict)
    """By a checkpoint's label, which is None for the resized one."""
    is_removed: bool = False
    is_quantised: bool = False
    """Whether it has built a quantised GGUF."""
    warnings: Sequence[str] = ()
    training_stages: Sequence[str] = ()
    """Of `adapted` and `control`, those that it has built or is to build."""
    left_out: Mapping[str, list[str]] = field(default_factory=dict)
    """By asset, why what was built under other settings no longer counts."""

    @property
    def fertility(self) -> FertilityRecord | None:
        return cast(FertilityRecord | None, self.records.get("fertility"))

    @property
    def bpb(self) -> BpbRecord | None:
        return cast(BpbRecord | None, self.records.get("bpb"))

    @property
    def serving(self) -> dict[str, Any] | None:
        return speed.findings(self.records["serving"]) if "serving" in self.records else None

    def scored_checkpoints(self) -> dict[str, dict[str, Record]]:
        """By label: each one's own records, under the names of the reports."""
        found: dict[str, dict[str, Record]] = {}
        for record in filter(self.has_tokenizer_of, self.trained):
            if isinstance(record, TrainedRecord) and self.fertility:
                own = self.fertility.model_copy(update={"sets": record.counted} if record.counted else {})
                found[str(record.label)] = {"fertility": own, "bpb": record}
        for record in self.trained:
            if isinstance(record, AbilityRecord) and record.gguf and self.has_tokenizer_of(record):
                found[str(record.label)] = {}  # It has no other figures.
            if isinstance(record, AbilityRecord) and record.label in found:
                found[record.label]["abilities"] = record
        return found

    def trained_checkpoints(self) -> dict[str, dict[str, Record]]:
        """Likewise for those that tokext trained, by their assets' names."""
        found: dict[str, dict[str, Record]] = {}
        for stage in self.training_stages if self.fertility else ():
            own = {name: self.records.get(f"{stage}_{name}") for name in ("bpb", "abilities")}
            counted = self._fertility_of(own["bpb"])
            own["fertility"] = counted if stage == "adapted" else _as_the_base(self.fertility)
            found[f"{stage}_checkpoint"] = {name: record for name, record in own.items() if record}
        return found

    def _fertility_of(self, bpb: Any) -> FertilityRecord | None:
        """None for a pinned tokenizer that was not counted."""
        if not (bpb and self.fertility) or self.has_tokenizer_of(bpb):
            return self.fertility
        return self.fertility.model_copy(update={"sets": bpb.counted}) if bpb.counted else None

    def has_tokenizer_of(self, record: Record) -> bool:
        return bool(self.fertility and self.fertility.fingerprints["tokenizer"] == record.fingerprints["tokenizer"])


def with_sampled_reference(records: dict[str, Record]) -> dict[str, Record]:
    """Once a model is scored, the text that was sampled from its base takes the bundled sample's place throughout."""
    if not ((counted := getattr(records.get("bpb"), "sampled_reference", None)) and "fertility" in records):
        return records
    sets = [counted if each.bundled else each for each in records["fertility"].sets]
    return records | {"fertility": records["fertility"].model_copy(update={"sets": sets})}


def _as_the_base(record: Any) -> FertilityRecord:
    sets = [s.model_copy(update={"arm": s.base, "vs_base": Change(0, None, None)}) for s in record.sets]
    return record.model_copy(update={"sets": sets})


def name_of(recipe_name: str, label: str | None) -> str:
    return f"{recipe_name} ({label})" if label else recipe_name
