"""The `tokext` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import errno
import logging
import os
import sys
from typing import TextIO

import typer

from tokext_assets.cli import platform, results, steps
from tokext_assets.errors import UserError
from tokext_assets.notices import log

app = typer.Typer(
    help="Extend an LLM's tokenizer for a language, and hand a verified checkpoint to continued pretraining.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (platform, results, steps):
    app.add_typer(commands.app)


class _OncePerMessage(logging.StreamHandler):
    """Every arm meets the same files, and would repeat the same warnings."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self.said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage() not in self.said:
            self.said.add(record.getMessage())
            super().emit(record)


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    log.handlers = [_OncePerMessage(sys.stderr)]
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(arguments, prog_name="tokext")
    except UserError as error:
        _refuse(str(error))
    except OSError as error:
        if not error.filename and error.errno != errno.ENOSPC:
            raise
        fix = "Free some space, then run again." if error.errno == errno.ENOSPC else "Check that path."
        _refuse(f"{error.filename2 or error.filename or 'writing failed'}: {error.strerror}. {fix}")


def _refuse(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)
