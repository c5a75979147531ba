"""The four step commands, and `inspect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tokext_assets.cli.options import AsJson, ConfigFile, Describe, Overrides, print_json
from tokext_assets.config.overrides import parse_overrides
from tokext_assets.config.settings import validate
from tokext_assets.config.steps import (
    EvalInitSettings,
    EvaluateSettings,
    ExtendSettings,
    InitSettings,
    InspectSettings,
    resolved,
    step_settings,
)
from tokext_assets.report import steps
from tokext_assets.utils.yaml_files import dump_yaml

app = typer.Typer()


def _settings(step: str, model: Any, config: str | None, overrides: list[str] | None, describe: bool) -> Any:
    settings = step_settings(step, model, config, overrides or [])
    if describe:
        print(dump_yaml(resolved(settings, Path())), end="")
        raise typer.Exit
    return settings


@app.command()
def extend(overrides: Overrides = None, config: ConfigFile = None, describe: Describe = False) -> None:
    """Learn new tokens from a corpus, and write an extended tokenizer."""
    settings = _settings("extend", ExtendSettings, config, overrides, describe)
    from tokext_assets.commands.extend import extend

    print(steps.of_extend(extend(settings)))


@app.command()
def init_embeddings(overrides: Overrides = None, config: ConfigFile = None, describe: Describe = False) -> None:
    """Give an extended tokenizer's new tokens their embeddings, and write a checkpoint."""
    settings = _settings("init-embeddings", InitSettings, config, overrides, describe)
    from tokext_assets.commands.init_embeddings import init_embeddings

    print(steps.of_init(init_embeddings(settings), settings.output_dir))


@app.command()
def evaluate(overrides: Overrides = None, config: ConfigFile = None, describe: Describe = False) -> None:
    """Measure a tokenizer's fertility on a text, and print the report as JSON."""
    settings = _settings("evaluate", EvaluateSettings, config, overrides, describe)
    from tokext_assets.commands.evaluate import evaluate

    print_json(evaluate(settings))


@app.command()
def eval_init(overrides: Overrides = None, config: ConfigFile = None, describe: Describe = False) -> None:
    """Measure checkpoints' bits per byte on a text."""
    settings = _settings("eval-init", EvalInitSettings, config, overrides, describe)
    from tokext_assets.commands.eval_init import BASE_LABEL, eval_init

    print(steps.of_eval_init(eval_init(settings), BASE_LABEL))


@app.command()
def inspect(
    tokenizer: Annotated[str, typer.Argument(help="A Hub id, folder or file.")],
    text: Annotated[str, typer.Argument(help="A file, folder or glob; its first million characters are read.")],
    overrides: Overrides = None,
    language: Annotated[str | None, typer.Option(help="A profile. Unset: the text's main script.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what limits a tokenizer on a text, before any training. Takes corpus keys, and tokenizer_options."""
    from tokext_assets.commands.inspect import inspect

    settings = validate(InspectSettings, {"path": text} | parse_overrides(overrides or [], InspectSettings))
    report = inspect(tokenizer, settings, language)
    if as_json:
        print_json(report)
    else:
        print(steps.of_inspect(report))
