"""Which errors are worth another try, and the loop that tries again."""

import errno
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from tokext_assets.utils.errors import first_line, is_instance
from tokext_assets.utils.notices import log

T = TypeVar("T")
RETRY_SECONDS = (2, 8, 30)
_TRANSIENT_ERRNOS = (errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.ENETUNREACH, errno.EHOSTUNREACH)


def is_transient(error: BaseException | None) -> bool:
    """Whether the network, a busy server or a flaky disk caused it. A full disk or a missing file stays so."""
    while error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status:
            return status in (408, 429) or status >= 500
        if is_instance(
            error, "huggingface_hub.errors", "OfflineModeIsEnabled"
        ):  # A ConnectionError that the user asked for.
            return False
        # The Hub's client is built on one of these, depending on its version.
        unreachable = any(is_instance(error, client, "TransportError") for client in ("httpx", "httpx2"))
        if unreachable or isinstance(error, ConnectionError | TimeoutError):
            return True
        if isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS:
            return True
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return False


def short_delays() -> Iterator[int]:
    """For work that someone is waiting for."""
    return iter(RETRY_SECONDS[:2])


def retried(work: Callable[[], T], delays: Iterator[int]) -> T:
    """Calls that share `delays` wait that long in all."""
    while True:
        try:
            return work()
        except Exception as error:
            if not is_transient(error) or (delay := next(delays, None)) is None:
                raise
            log.info("%s. Trying again in %d s.", first_line(error).rstrip("."), delay)
            time.sleep(delay)
