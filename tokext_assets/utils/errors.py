"""The ways in which tokext refuses to go on, and the wording of its messages."""

import difflib
import errno
import os
import re
import reprlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

# A Hub token; the user and password of an address; the query of one, which may be a signature.
_SECRETS = re.compile(r"\bhf_[A-Za-z0-9]{30,}|(?<=://)[^/\s\"]+(?=@)|(?<=\?)[\w.%-]+=[^\s'\"\\)]+")


_SECRET_VARIABLES = ("HF_TOKEN", "TOKEXT_SERVER_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


class UserError(Exception):
    """A mistake in settings or input. The message names the cause and the fix; commands exit with status 2."""


class VerificationError(UserError):
    """An output broke one of its invariants, so it was not published."""


class NotReadyError(UserError):
    """A model that is not known to be ready was asked for as one that is."""


class NotFiniteError(UserError):
    """A model gave a loss that is not finite."""


class ProjectFileError(UserError):
    """A mistake in one recipe of `tokext.yaml`, which need not stop the other recipes."""


class NotFetchedError(UserError):
    """An input is not on this machine, and this command does not download it."""


@contextmanager
def needs_extra(extra: str, package: str, needed_for: str) -> Iterator[None]:
    """Around the import of a package that tokext does not require."""
    try:
        yield
    except ImportError as error:
        raise UserError(
            f"{needed_for} needs the package {package}, of tokext's extra `{extra}`. Install it: pip install {package}"
        ) from error


def is_instance(value: object, module: str, *classes: str) -> bool:
    """Without importing the module: if nothing has, the value cannot be of one of its classes."""
    return module in sys.modules and isinstance(value, tuple(getattr(sys.modules[module], name) for name in classes))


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
    return ", ".join(first[:most]) + (" and more" if len(first) > most else "")


def redacted(text: str) -> str:
    """For text that goes into a log or a database."""
    for name in _SECRET_VARIABLES:
        if len(secret := os.environ.get(name, "").strip()) >= 8:
            text = text.replace(secret, "***")
    return _SECRETS.sub("***", text)


def explained(error: BaseException) -> str | None:
    """The message for an error that the user can mend; None for a fault of ours."""
    if isinstance(error, UserError):
        return redacted(str(error))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{error.filename or 'writing failed'}: {error.strerror}. Free some space, then run again."
    if is_instance(error, "torch", "OutOfMemoryError"):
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


def unknown(what: str, given: str, choices: Iterable[str]) -> str:
    choices = sorted(choices)
    nearest = difflib.get_close_matches((given := given[:100]).lower(), choices, n=2)
    nearest.sort(key=lambda choice: choice[:2] != given[:2].lower())  # People seldom mistype how a word starts.
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"unknown {what} '{given}'.{hint} Choose from: {listed(choices, 200)}"
