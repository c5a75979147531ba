"""The public Python API, which `tokext_assets` exports. Everything else is internal.

Settings are the keys of the matching command, nested as dicts. Each function imports its libraries when it is called.
"""

import inspect
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

from tokext_assets.config.initialisers import InitialiserName
from tokext_assets.config.project import Project
from tokext_assets.config.recipe import Recipe
from tokext_assets.config.settings import S, Settings, validate
from tokext_assets.config.steps import EvalInitSettings, EvaluateSettings, ExtendSettings, InitSettings
from tokext_assets.config.vocabulary import BudgetRule, Pretokenizer
from tokext_assets.tokenizer.metadata import write_metadata as write_metadata
from tokext_assets.tokenizer.opening import from_pretrained as from_pretrained
from tokext_assets.tokenizer.tokenizer import Tokenizer as Tokenizer
from tokext_assets.utils.errors import UserError as UserError
from tokext_assets.utils.errors import VerificationError as VerificationError

Text = str | Path | Iterable[str] | Iterable[Mapping[str, Any]] | Mapping[str, Any]
"""A path, a list of documents, a `Dataset`, or a dict of a source's keys, whose `path` may be any of those."""
Folder = str | Path
F = TypeVar("F", bound=Callable[..., Any])


def _with_keys_of(model: type[Settings]) -> Callable[[F], F]:
    """Lists the model's keys in the function's signature, so that a notebook completes them."""

    def decorate(function: F) -> F:
        signature = inspect.signature(function)
        *own, rest = signature.parameters.values()
        keys = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None if f.default_factory else f.default)
            if not f.is_required()
            else inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
            for name, f in model.model_fields.items()
            if name not in signature.parameters
        ]
        function.__signature__ = signature.replace(parameters=[*own, *keys, rest])  # type: ignore[attr-defined]
        return function

    return decorate


@_with_keys_of(Recipe)
def run(
    language: str | Sequence[str],
    method: str | Sequence[str] | None = None,
    *,
    until: str | None = None,
    dry_run: bool = False,
    profile: str | None = None,
    project: Folder | None = None,
    base_model: Any = None,
    corpus: Text | None = None,
    reference_corpus: Text | None = None,
    extension_size: int | BudgetRule | None = None,
    pretokenizer: Pretokenizer | None = None,
    init: InitialiserName | Mapping[str, Any] | None = None,
    **keys: Any,
) -> dict[str, Any]:
    """`tokext run`. Returns `arms`, each with its `folders`, and `comparisons` by language.

    `method` names recipes; unset, `add` and those of `tokext.yaml`. Other keywords are a recipe's keys, as overrides.
    If an arm fails, the others are still built, and then its error is raised.
    """
    from tokext_assets.commands import run as command
    from tokext_assets.commands.python_objects import Converter
    from tokext_assets.pipeline.store.python_inputs import keep_given

    found, texts = _project(project), {"corpus": corpus, "reference_corpus": reference_corpus}
    named = {"base_model": base_model, "extension_size": extension_size, "pretokenizer": pretokenizer, "init": init}
    keys |= {key: value for key, value in (texts | named).items() if value is not None}
    with tempfile.TemporaryDirectory() as scratch:
        overrides = Converter(Path(scratch), partial(keep_given, found.home)).settings(keys)
    if found.profile(profile).url and str(found.home) in str(overrides):
        raise UserError("a submitted run cannot read this process's memory. Give paths on the instance's own volume.")
    outcome = command.run(found, _listed(language), _listed(method), overrides, until, dry_run, profile)
    if not isinstance(outcome, command.Finished):
        return asdict(outcome)
    command.raise_failures(outcome.mistakes, outcome.crashes)
    arms = [asdict(arm) | {"folders": {name: str(path) for name, path in arm.folders.items()}} for arm in outcome.arms]
    return {"arms": arms, "comparisons": {each.language: each.as_dict() for each in outcome.comparisons}}


def status(language: str | Sequence[str] | None = None, *, project: Folder | None = None) -> dict[str, Any]:
    """What `tokext status --json` prints."""
    from tokext_assets.commands.status import project_status

    return asdict(project_status(_project(project), _listed(language)))


def compare(language: str | None = None, project: Folder | None = None) -> dict[str, Any]:
    """What `tokext compare [LANGUAGE] --json` prints."""
    from tokext_assets.commands.compare import compare
    from tokext_assets.pipeline.comparisons import Comparisons

    found = _project(project)
    return (compare(found, language) if language else Comparisons(found).overview()).as_dict()


def score(
    language: str, checkpoint: Folder, method: str, *, label: str | None = None, project: Folder | None = None
) -> dict[str, Any]:
    """`tokext score`: scores a checkpoint that was trained from the arm `method`, and returns the comparison."""
    from tokext_assets.commands.score import score

    return score(_project(project), language, method, str(checkpoint), label).as_dict()


def export(
    language: str,
    folder: Folder,
    method: str,
    *,
    tensor_parallel: int = 1,
    stale: bool = False,
    project: Folder | None = None,
    stage: Literal["resized", "adapted"] | None = None,
    format: Literal["huggingface", "adapter", "gguf"] = "huggingface",
    quantize: str | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """`tokext export`: writes the checkpoint of the arm `method` into `folder`, and returns its manifest."""
    from tokext_assets.pipeline.export.checkpoint import export

    return export(_project(project), language, method, folder, tensor_parallel, stale, stage, format, quantize, force)


def tokenize(
    language: str, folder: Folder, method: str, *, project: Folder | None = None, **keys: Any
) -> dict[str, Any]:
    """`tokext tokenize`: writes Megatron's .bin and .idx files for the arm `method`, and returns their report.

    The keywords are `tokenize` and `dask`, each a dict of its keys.
    """
    from tokext_assets.commands.tokenize import tokenize

    return tokenize(_project(project), language, method, folder, keys)


def query(sql: str, project: Folder | None = None) -> list[dict[str, Any]]:
    """The rows of a read-only query on the warehouse."""
    from tokext_assets.pipeline.comparisons import Comparisons

    return Comparisons(_project(project)).query(sql).to_pylist()


def dagster_definitions(
    project: Folder,
    *,
    prefix: str = "tokext",
    corpora: Mapping[str, Any] | None = None,
    export: Mapping[str, Any] | None = None,
    gpu_pool: str = "gpu",
) -> Any:
    """The project's `dagster.Definitions`, to merge with your own.

    `corpora` has, by language, your asset that is its corpus. `export` has the settings of the asset `exported_model`.
    """
    from tokext_assets.defs.code_location import definitions_of

    if not (found := _project(project)).root.is_dir():
        raise UserError(f"{found.root} is not a folder. Give that of a project, which `tokext init` makes.")
    return definitions_of(found.root, prefix, corpora or {}, export or {}, gpu_pool)


@_with_keys_of(ExtendSettings)
def extend(**keys: Any) -> dict[str, Any]:
    """Learns new tokens, writes `<output_dir>/<method>/`, and returns its summary."""
    from tokext_assets.commands.extend import extend

    opened = _take_tokenizers(keys, "model_id")
    with _settings(ExtendSettings, keys) as settings:
        return extend(settings, opened=opened)


@_with_keys_of(InitSettings)
def init_embeddings(**keys: Any) -> dict[str, Any]:
    """Gives the new tokens their embeddings, writes the checkpoint into `output_dir`, and returns its report."""
    from tokext_assets.commands.init_embeddings import init_embeddings

    with _settings(InitSettings, keys) as settings:
        return init_embeddings(settings)


@_with_keys_of(EvaluateSettings)
def evaluate(**keys: Any) -> dict[str, Any]:
    """Returns a tokenizer's fertility report."""
    from tokext_assets.commands.evaluate import evaluate

    opened = _take_tokenizers(keys, "tokenizer", "base_tokenizer")
    with _settings(EvaluateSettings, keys) as settings:
        return evaluate(settings, opened)


@_with_keys_of(EvalInitSettings)
def eval_init(**keys: Any) -> dict[str, Any]:
    """Returns the bits-per-byte report of one or more checkpoints."""
    from tokext_assets.commands.eval_init import eval_init

    with _settings(EvalInitSettings, keys) as settings:
        return eval_init(settings)


def _project(folder: Folder | None) -> Project:
    return Project(Path(folder).expanduser().resolve()) if folder else Project.here()


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _take_tokenizers(keys: dict[str, Any], *names: str) -> dict[str, Tokenizer]:
    """Opens those that are objects, and leaves their names in `keys`."""
    from tokext_assets.commands.python_objects import name_of, opened_tokenizer

    opened = {name: found for name in names if (found := opened_tokenizer(name, keys.get(name)))}
    keys |= {name: name_of(keys[name]) for name in opened}
    return opened


@contextmanager
def _settings(model: type[S], keys: dict[str, Any]) -> Iterator[S]:
    from tokext_assets.commands.python_objects import Converter

    with tempfile.TemporaryDirectory() as scratch:
        yield validate(model, Converter(Path(scratch)).settings(keys))
