"""The four step commands, and `inspect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tokext_assets.cli.options import AsJson, ConfigFile, Describe, Overrides, print_json
from tokext_assets.config.embeddings import InitSettings
from tokext_assets.config.evaluation import EvalInitSettings, EvaluateSettings
from tokext_assets.config.extend import ExtendSettings, TokenizerChoice
from tokext_assets.config.languages import load_language
from tokext_assets.config.loading import dump_yaml, parse_overrides, validate
from tokext_assets.config.sources import EvaluationText
from tokext_assets.config.step_files import resolved, step_settings
from tokext_assets.errors import UserError
from tokext_assets.report import step_text

app = typer.Typer()
INSPECTED_CHARS = 1_000_000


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
    from tokext_assets.compat.extend import extend

    print(step_text.of_extend(extend(settings)))


@app.command()
def init_embeddings(overrides: Overrides = None, config: ConfigFile = None, describe: Describe = False) -> None:
    """Give an extended tokenizer's new tokens their rows, and write a checkpoint."""
    settings = _settings("init-embeddings", InitSettings, config, overrides, describe)
    from tokext_assets.compat.init_embeddings import init_embeddings

    print(step_text.of_init(init_embeddings(settings), settings.output_dir))


@app.command()
def evaluate(overrides: Overrides = None, config: ConfigFile = None, describe: Describe = False) -> None:
    """Measure a tokenizer's fertility on a text, and print the report as JSON."""
    settings = _settings("evaluate", EvaluateSettings, config, overrides, describe)
    from tokext_assets.compat.evaluate import evaluate

    print_json(evaluate(settings))


@app.command()
def eval_init(overrides: Overrides = None, config: ConfigFile = None, describe: Describe = False) -> None:
    """Measure checkpoints' bits per byte on a text."""
    settings = _settings("eval-init", EvalInitSettings, config, overrides, describe)
    from tokext_assets.compat.eval_init import BASE_LABEL, eval_init

    print(step_text.of_eval_init(eval_init(settings), BASE_LABEL))


@app.command()
def inspect(
    tokenizer: Annotated[str, typer.Argument(help="A Hub id, folder or file.")],
    text: Annotated[str, typer.Argument(help="A file, folder or glob; its first million characters are read.")],
    overrides: Overrides = None,
    language: Annotated[str | None, typer.Option(help="A profile. Unset: the text's main script.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what limits a tokenizer on a text, before any training. Takes corpus keys, and tokenizer_options."""
    from tokext_assets.corpus.documents import first_documents, read_documents
    from tokext_assets.formats.opening import open_configured
    from tokext_assets.vocab.inspection import inspect_tokenizer

    keys = parse_overrides(overrides or [])
    trust = keys.pop("trust_remote_code", False) is True
    how = validate(TokenizerChoice, {key: keys.pop(key) for key in TokenizerChoice.model_fields if key in keys})
    source = validate(EvaluationText, {"path": text} | keys)
    profile = load_language(language, Path()) if language else None
    if not (texts := first_documents(read_documents(source), INSPECTED_CHARS, INSPECTED_CHARS)):
        raise UserError(f"{text} holds no text. Check the file and text_field.")
    report = inspect_tokenizer(
        open_configured(tokenizer, how.tokenizer_metadata, how.tokenizer_options, trust), texts, profile
    )
    if as_json:
        print_json(report)
    else:
        print(step_text.of_inspect(report))
