"""Tables and code blocks, as text."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate

from tokext_assets.evaluation.statistics import Change

Cells = tuple[list[str], list[list[str]]]
"""Headers, and rows."""


def table(rows: Iterable[Sequence[Any]], headers: Sequence[str] = (), style: str = "simple") -> str:
    return tabulate(list(rows), headers, style, disable_numparse=True, missingval="-")


def fenced(text: str) -> str:
    """A Markdown code block, fenced by more backticks than the text holds, so that users' text stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def interval_text(change: Change | None, spec: str, unit: str = "") -> str:
    if change is None:
        return "-"
    is_exact = change.low is None or change.low == change.high
    ends = "" if is_exact else f" ({change.low:{spec}} to {change.high:{spec}})"
    if change.low is not None and change.high is not None and change.high - change.low > 1.5 * max(1, change.value):
        ends = " (too few items)"
    return f"{change.value:{spec}}{unit}{ends}"
