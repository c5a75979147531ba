"""Warnings and progress, both on stderr so that stdout holds only results."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

log = logging.getLogger("tokext")
_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("collectors", default=())


def warn(message: str) -> None:
    log.warning("warning: %s", message)
    for collector in _collectors.get():
        if message not in collector:
            collector.append(message)


@contextmanager
def collected_warnings() -> Iterator[list[str]]:
    """Gathers a stage's warnings for its report, where they outlive the terminal."""
    warnings: list[str] = []
    token = _collectors.set((*_collectors.get(), warnings))
    try:
        yield warnings
    finally:
        _collectors.reset(token)


class DelayedBar(tqdm):
    """A bar that appears once work proves long, and that updates rarely when stderr is a log file."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        interval = 0.2 if sys.stderr.isatty() else 15
        super().__init__(*arguments, **options | {"delay": 2, "mininterval": interval, "leave": False})

    def refresh(self, *arguments: Any, **options: Any) -> Any:
        # The Hub's client refreshes its bars even when everything is cached.
        return super().refresh(*arguments, **options) if self.format_dict["elapsed"] >= 2 else None


def progress(label: str, unit: str, total: float | None = None, items: Iterable[Any] | None = None) -> tqdm:
    return DelayedBar(items, label, total, unit=unit)
