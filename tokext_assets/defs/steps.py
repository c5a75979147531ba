"""What every asset does around its work."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from tokext_assets.errors import UserError
from tokext_assets.notices import log


class _ToRunLog(logging.Handler):
    def __init__(self, run_log: logging.Logger) -> None:
        super().__init__()
        self.run_log = run_log

    def emit(self, record: logging.LogRecord) -> None:
        self.run_log.log(record.levelno, "%s", record.getMessage())


@contextmanager
def step(context: dg.AssetExecutionContext) -> Iterator[None]:
    """Shows notices in the run's log, and makes a user's mistake a failure that no retry would mend."""
    handler = _ToRunLog(context.log)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    except UserError as error:
        raise dg.Failure(str(error), allow_retries=False) from None
    finally:
        log.removeHandler(handler)
