"""A report's one declaration of its figures, from which its table, its columns and its checks all come."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokext_assets.config.recipe import Thresholds
from tokext_assets.evaluation.results import Record
from tokext_assets.evaluation.statistics import Change
from tokext_assets.evaluation.tables import Figure, ResultTable
from tokext_assets.evaluation.verdict import Check


@dataclass(frozen=True)
class Criterion:
    name: str
    threshold: str
    """A key of `thresholds`. One that starts with `min_` is a lower limit, and any other an upper."""
    value: Callable[[Any], float | Change | None]
    """Of the report's record. None if that lacks it."""
    wording: str
    unmeasured: str | None = None
    applies: Callable[[Any], bool] = bool
    is_usual: bool = True
    """Whether it is taken to apply while there is no record to tell by."""
    remedy: Callable[[Any], str] | None = None
    remark: Callable[[Any], str] = lambda record: ""
    """Follows the wording."""
    says_nothing: Callable[[Any, float], str | None] | None = None
    """Given the record and by how much it fails: why that is no evidence against the arm, if it is none."""

    def check(self, record: Record | None, thresholds: Thresholds | None) -> Check:
        limit = getattr(thresholds, self.threshold, None)
        if record is None or (found := self.value(record)) is None:
            return Check(self.name, None, limit, None, self.unmeasured or f"{self.name.replace('_', ' ')} not measured")
        figure = found if isinstance(found, Change) else Change(found, None, None)
        if limit is None:
            return Check(self.name, figure.value, None, None, "the thresholds cannot be read")
        finer = rf"\g<1>{decimals_apart(limit, figure.value)}"
        wording = re.sub(r"({value:\+?\.)\d(?=%)", finer, self.wording)
        wording = wording.format(value=figure.value, threshold=limit) + self.remark(record)
        check = judged(self.name, figure, limit, wording, at_least=self.threshold.startswith("min_"))
        if (
            check.passed is False
            and self.says_nothing
            and (why := self.says_nothing(record, abs(figure.value - limit)))
        ):
            return replace(check, passed=None, description=f"{wording}, but {why}")
        return replace(check, remedy=self.remedy(record)) if self.remedy and check.passed is False else check


def judged(name: str, figure: Change, limit: float, wording: str, at_least: bool) -> Check:
    """A figure that meets its threshold while its interval does not is neither passed nor failed."""
    sign, worst = (-1, figure.low) if at_least else (1, figure.high)
    passed = sign * figure.value <= sign * limit
    if passed and worst is not None and sign * worst > sign * limit:
        wording += f", but its 95% interval reaches {worst:.{decimals_apart(limit, worst)}%}: score more text"
        return Check(name, figure.value, limit, None, wording, interval=figure)
    return Check(name, figure.value, limit, passed, wording, interval=figure)


def decimals_apart(limit: float, *shares: float | None, least: int = 1) -> int:
    """Of a percentage: enough that no figure looks like a limit that it differs from."""
    others = [share for share in shares if share is not None and share != limit]
    return next((n for n in range(least, 6) if all(f"{x:.{n}%}" != f"{limit:.{n}%}" for x in others)), 6)


@dataclass(frozen=True, kw_only=True)
class Metric(ResultTable):
    title: str
    change_in: str
    """What `vs_base` is the change of."""
    criteria: Sequence[Criterion] = ()
    in_verdict: bool = True
    """Whether its checks count in the verdict, and its figures stand in the comparison's tables."""

    @property
    def headline(self) -> Figure:
        return self.figures[0]

    @property
    def change_key(self) -> str:
        return f"{self.change_in.lower()}_vs_base"

    def check_descriptions(self) -> dict[str, str]:
        return {each.name: f"Against thresholds.{each.threshold} in tokext.yaml." for each in self.criteria}

    def checks(self, record: Record | None, thresholds: Thresholds | None) -> list[Check]:
        return [c.check(record, thresholds) for c in self.criteria if (c.applies(record) if record else c.is_usual)]
