"""What every asset does around its work."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import dagster as dg

from tokext_assets.defs.resources import StoreResource
from tokext_assets.utils.errors import explained, first_line, redacted
from tokext_assets.utils.notices import log
from tokext_assets.utils.retry import RETRY_SECONDS, is_transient

Context = dg.AssetExecutionContext
HOST_TAG = "tokext/host"
"""On the runs that a tokext command makes itself."""
_IN_CALLERS_PROCESS = ("in_process", "execute_in_process_executor")


class NoConfig(dg.Config):
    """An op without a schema would accept any config, and ignore it."""


class _ToRunLog(logging.Handler):
    def __init__(self, run_log: logging.Logger) -> None:
        super().__init__()
        self.run_log = run_log

    def emit(self, record: logging.LogRecord) -> None:
        self.run_log.log(record.levelno, "%s", redacted(record.getMessage()))


@contextmanager
def step(context: Context | dg.OpExecutionContext, store: StoreResource) -> Iterator[None]:
    """Shows notices in the run's log, retries what may pass, and notes for `status` what failed."""
    handler = _ToRunLog(context.log)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    failures, name = store.failures(), context.op_def.name.rpartition("__")[2]
    partition = str(context.partition_key) if context.has_partition_key else None
    try:
        yield
    except Exception as error:
        # A library's own error may quote an address with its credentials, so only our wording of it goes on.
        message, attempt = explained(error), context.retry_number
        summary = message or f"{type(error).__name__}: {first_line(error)}"
        if is_transient(error) and attempt < len(RETRY_SECONDS):
            log.info("%s Trying again in %d s.", summary, RETRY_SECONDS[attempt])
            outcome: Exception = dg.RetryRequested(len(RETRY_SECONDS), RETRY_SECONDS[attempt])
        else:
            with suppress(OSError):  # The disk may be what failed.
                if partition:
                    failures.add(partition, name, context.run.run_id, summary)
            if not (message or is_transient(error)):
                raise
            outcome = dg.Failure(summary, allow_retries=False)
            if HOST_TAG in context.run.tags or context.job_def.executor_def.name not in _IN_CALLERS_PROCESS:
                # Dagster would bury the message under its own frames. A worker ends here, and `LocalRuns` undoes this.
                sys.tracebacklimit = 0
    else:
        if partition:
            failures.clear(partition, name)
        return
    finally:
        log.removeHandler(handler)
    raise outcome from None
