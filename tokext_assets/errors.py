"""The two ways tokext refuses to go on."""

import importlib
from types import ModuleType


class UserError(Exception):
    """A mistake in settings or input. The message names the cause and the fix; commands exit with status 2."""


class VerificationError(UserError):
    """An output broke one of its invariants, so it was not published."""


def optional_module(name: str, package: str, needed_for: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise UserError(f"{needed_for} needs the package {package}. Install it: pip install {package}") from error


def first_line(error: BaseException) -> str:
    """A library's message, short enough to quote inside one of ours."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:400]
