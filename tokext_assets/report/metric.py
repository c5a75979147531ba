"""A report's one declaration of its figures, from which its table, its columns and its checks all come."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tokext_assets.config.project import Thresholds
from tokext_assets.report.verdict import Check
from tokext_assets.store.records import Record
from tokext_assets.store.schema import Figure, Table


@dataclass(frozen=True)
class Criterion:
    name: str
    threshold: str
    """A key of `thresholds`. One that starts with `min_` is a lower limit, and any other an upper."""
    value: Callable[[Any], float]
    """Of the report's record."""
    wording: str
    unmeasured: str | None = None

    def check(self, record: Record | None, thresholds: Thresholds | None) -> Check:
        if thresholds is None:
            return Check(self.name, self.value(record) if record else None, None, None, "the thresholds cannot be read")
        limit = getattr(thresholds, self.threshold)
        if record is None:
            return Check(self.name, None, limit, None, self.unmeasured or f"{self.name.replace('_', ' ')} not measured")
        value = self.value(record)
        passed = value >= limit if self.threshold.startswith("min_") else value <= limit
        return Check(self.name, value, limit, passed, self.wording.format(value=value, threshold=limit))


@dataclass(frozen=True, kw_only=True)
class Metric(Table):
    title: str
    change_in: str
    """What `vs_base` is the change of."""
    criteria: Sequence[Criterion] = ()

    @property
    def headline(self) -> Figure:
        return self.figures[0]

    @property
    def change_key(self) -> str:
        return f"{self.change_in.lower()}_vs_base"

    def checks(self, record: Record | None, thresholds: Thresholds | None) -> list[Check]:
        return [criterion.check(record, thresholds) for criterion in self.criteria]
