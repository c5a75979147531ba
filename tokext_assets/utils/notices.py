"""Warnings and progress, both on stderr so that stdout holds only results."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TextIO

from tqdm import tqdm

from tokext_assets.utils.errors import redacted

log = logging.getLogger("tokext")
_collectors: ContextVar[tuple[list[str], ...]] = ContextVar("collectors", default=())


class _OncePerMessage(logging.StreamHandler):
    """Every arm meets the same files, and would repeat the same warnings."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = redacted(record.getMessage()), None
        if record.getMessage() not in self.said:
            self.said.add(record.getMessage())
            super().emit(record)


def log_to_stderr() -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    log.handlers = [_OncePerMessage(sys.stderr)]
    log.setLevel(logging.INFO)
    log.propagate = False


def warn(message: str) -> None:
    message = redacted(message)
    log.warning("warning: %s", message)
    recall(message)


def recall(message: str) -> None:
    """A warning that was given when something was built, for the report of what now uses it."""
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
        super().__init__(*arguments, **options | {"delay": 2, "mininterval": interval, "leave": False, "position": 0})

    @property
    def format_dict(self) -> Any:
        """The first steps are often the slowest, and would promise days."""
        is_early = self.total and self.n < self.total / 50
        return super().format_dict | (
            {"bar_format": "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}]"} if is_early else {}
        )

    def refresh(self, *arguments: Any, **options: Any) -> Any:
        # The Hub's client refreshes its bars even when everything is cached.
        return super().refresh(*arguments, **options) if self.format_dict["elapsed"] >= 2 else None


def progress(label: str, unit: str, total: float | None = None, items: Iterable[Any] | None = None) -> tqdm:
    return DelayedBar(items, label, total, unit=unit)
