"""The `tokext` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import atexit
import gc
import sys
from typing import Annotated

import typer

from tokext_assets.cli import platform, results, state, steps
from tokext_assets.utils.errors import explained
from tokext_assets.utils.notices import log_to_stderr
from tokext_assets.utils.system import collect_less_often, unwinding_on_sigterm
from tokext_assets.utils.version import __version__

app = typer.Typer(
    help="Extend an LLM's tokenizer for a language, train the model to use it, and measure the result.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (platform, state, results, steps):
    app.add_typer(commands.app)


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"tokext {__version__}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    log_to_stderr()
    collect_less_often()
    # A thread that returns from Arrow or a kernel waits this long for the GIL, many times a batch; 5 ms starves it.
    sys.setswitchinterval(0.0002)
    atexit.register(gc.freeze)  # Or Python's exit spends up to a second looking for cycles.
    try:
        with unwinding_on_sigterm():
            app(arguments, prog_name="tokext")
    except Exception as error:
        if not (message := explained(error)):
            raise
        print(f"error: {message}", file=sys.stderr)
        sys.exit(2)
