"""The public Python API, which `tokext_assets` exports. Everything else is internal.

A step takes the keys of its command, nested as dicts. Each imports its libraries when it is called.
"""

from pathlib import Path
from typing import Any

from tokext_assets.config.embeddings import InitSettings
from tokext_assets.config.evaluation import EvalInitSettings, EvaluateSettings
from tokext_assets.config.extend import ExtendSettings
from tokext_assets.config.loading import S, validate
from tokext_assets.config.project import Project
from tokext_assets.errors import UserError as UserError
from tokext_assets.errors import VerificationError as VerificationError
from tokext_assets.formats.metadata import write_metadata as write_metadata
from tokext_assets.formats.opening import from_pretrained as from_pretrained
from tokext_assets.formats.tokenizer import Tokenizer as Tokenizer


def extend(**keys: Any) -> dict[str, Any]:
    """Learns new tokens, writes `<output_dir>/<method>/`, and returns its summary."""
    from tokext_assets.steps.extend import extend

    return extend(_settings(ExtendSettings, keys))


def init_embeddings(**keys: Any) -> dict[str, Any]:
    """Gives the new tokens their rows, writes the checkpoint into `output_dir`, and returns its report."""
    from tokext_assets.steps.init_embeddings import init_embeddings

    return init_embeddings(_settings(InitSettings, keys))


def evaluate(**keys: Any) -> dict[str, Any]:
    """Returns a tokenizer's fertility report."""
    from tokext_assets.steps.evaluate import evaluate

    return evaluate(_settings(EvaluateSettings, keys))


def eval_init(**keys: Any) -> dict[str, Any]:
    """Returns the bits-per-byte report of one or more checkpoints."""
    from tokext_assets.steps.eval_init import eval_init

    return eval_init(_settings(EvalInitSettings, keys))


def compare(language: str, project: str | Path | None = None) -> dict[str, Any]:
    """What `tokext compare LANGUAGE --json` prints."""
    from tokext_assets.pipeline.freshness import current_comparison, with_results

    found = _project(project)
    return current_comparison(found, with_results(found, language)).as_dict()


def query(sql: str, project: str | Path | None = None) -> list[dict[str, Any]]:
    """The rows of a read-only query on the warehouse."""
    from tokext_assets.store import warehouse

    return warehouse.query(_project(project).home, sql).to_pylist()


def _project(folder: str | Path | None) -> Project:
    return Project(Path(folder).expanduser().resolve()) if folder else Project.here()


def _settings(model: type[S], keys: dict[str, Any]) -> S:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return str(value) if isinstance(value, Path) else value

    return validate(model, plain(keys))
