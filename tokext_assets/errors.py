"""The ways in which tokext refuses to go on, and which errors are worth another try."""

import errno
import importlib
import os
import re
import reprlib
from collections.abc import Iterable
from itertools import islice
from types import ModuleType

RETRY_SECONDS = (2, 8, 30)
_TRANSIENT_ERRNOS = (errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY, errno.ENETUNREACH, errno.EHOSTUNREACH)
# A Hub token; the user and password of an address; the query of one, which may be a signature.
_SECRETS = re.compile(r"\bhf_[A-Za-z0-9]{30,}|(?<=://)[^/\s\"]+(?=@)|(?<=\?)[\w.%-]+=[^\s'\"\\)]+")


_SECRET_VARIABLES = ("HF_TOKEN", "TOKEXT_SERVER_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class UserError(Exception):
    """A mistake in settings or input. The message names the cause and the fix; commands exit with status 2."""


class VerificationError(UserError):
    """An output broke one of its invariants, so it was not published."""


class NotFiniteError(UserError):
    """A model gave a loss that is not finite."""


class ProjectFileError(UserError):
    """A mistake in one recipe of `tokext.yaml`, which need not stop the other recipes."""


class NotFetchedError(UserError):
    """An input is not on this machine, and this command does not download it."""


def optional_module(name: str, package: str, needed_for: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UserError(f"{needed_for} needs the package {package}. Install it: pip install {package}") from error


def first_line(error: BaseException) -> str:
    """A library's message, short enough to quote inside one of ours."""
    return redacted((str(error).strip().splitlines() or [type(error).__name__])[0])[:400]


def shortened(value: object) -> str:
    """A value as a message quotes it. It may be a list of a million."""
    limits = reprlib.Repr()
    limits.maxstring = limits.maxother = 200
    return limits.repr(value)[:400]


def listed(names: Iterable[object], most: int = 30) -> str:
    first = [str(name)[:100] for name in islice(names, most + 1)]
    return ", ".join(first[:most]) + " and more" * (len(first) > most)


def redacted(text: str) -> str:
    """For text that goes into a log or a database."""
    for name in _SECRET_VARIABLES:
        if len(secret := os.environ.get(name, "").strip()) >= 8:
            text = text.replace(secret, "***")
    return _SECRETS.sub("***", text)


def is_transient(error: BaseException | None) -> bool:
    """Whether the network, a busy server or a flaky disk caused it. A full disk or a missing file stays so."""
    while error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        if status:
            return status in (408, 429) or status >= 500
        if type(error).__name__ == "OfflineModeIsEnabled":  # A ConnectionError that the user asked for.
            return False
        # By name, to spare the import of the Hub's HTTP client.
        unreachable = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
        if unreachable or isinstance(error, ConnectionError | TimeoutError):
            return True
        if isinstance(error, OSError) and error.errno in _TRANSIENT_ERRNOS:
            return True
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return False


def explained(error: BaseException) -> str | None:
    """The message for an error that the user can mend; None for a fault of ours."""
    if isinstance(error, UserError):
        return redacted(str(error))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{error.filename or 'writing failed'}: {error.strerror}. Free some space, then run again."
    if type(error).__name__ == "OutOfMemoryError":  # PyTorch's, by name, to spare its import.
        return (
            f"the GPU ran out of memory ({first_line(error)[:120]}). Use more GPUs (resources.gpus, or device=cuda), "
            "dtype=bfloat16, or a lower batch_tokens and max_length; or free the GPU of other work."
        )
    # Dagster's own database, whose errors come wrapped by SQLAlchemy.
    if getattr(getattr(error, "orig", error), "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
        return "Dagster's database in tokext's home could not be written. Free some space, then run again."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename2 or error.filename}: {error.strerror}. Check that path."
    return None
