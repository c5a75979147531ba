"""An export is passed on to others, so it holds none of the user's text, and no path or address of theirs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokext_assets.utils import model_files
from tokext_assets.utils.files import read_json, read_optional_json, write_config, write_json
from tokext_assets.utils.remote import is_address

_OWN_WORDS = ("tokens", "special_tokens")


def public_name(model: str) -> str:
    """A Hub id as it is, and of a folder only its name."""
    return Path(model).name if model_files.is_local(model) else model


def without_places(value: Any) -> Any:
    """Null stands for each path and address."""
    if isinstance(value, Mapping):
        return {key: None if key == "path" else without_places(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_places, value))
    is_place = isinstance(value, str) and (value.startswith(("/", "~", "./", "../")) or is_address(value))
    return None if is_place else value


def public_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in settings.items() if key not in _OWN_WORDS}
    return without_places(own) | {"base_model": public_name(settings["base_model"])}


def clean_reports(folder: Path) -> list[str]:
    """Rewrites the files of a copied checkpoint that tell where it was made, and returns their names."""
    for path in (paths := [*folder.rglob(model_files.INIT_REPORT), *folder.rglob(model_files.ADAPT_REPORT)]):
        report = read_json(path) | {"warnings": []}  # They quote paths and text. The project's own report has them.
        if "base_model" in report:
            report |= {key: without_places(report[key]) for key in ("earlier", "engine") if key in report}
            report["base_model"] = public_name(report["base_model"])
        write_json(path, report)
    for path in folder.rglob("*config.json"):
        if (config := read_optional_json(path)) != (cleaned := _without_origin(config)):
            write_config(path, cleaned)
            paths.append(path)
    return [path.relative_to(folder).as_posix() for path in paths]


def _without_origin(config: Any) -> Any:
    """Transformers notes in a config, and in its parts, the folder that a model was loaded from."""
    if not isinstance(config, dict):
        return config
    return {
        k: _without_origin(v)
        for k, v in config.items()
        if k not in ("_name_or_path", "name_or_path") or without_places(v) == v
    }
