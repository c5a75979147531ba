"""An export holds no path of the machine that made it. A project keeps those of its own exports, to build on them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokext_assets.config.languages import Language
from tokext_assets.config.sources import CorpusSettings
from tokext_assets.corpus.prior_languages import PriorLanguage, prior_languages
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.utils.files import read_versioned, write_json

FORMAT_VERSION = 1


def keep_local_facts(home: Path, export_id: str, facts: Mapping[str, Any]) -> None:
    write_json(home / "exports" / f"{export_id}.json", {"format_version": FORMAT_VERSION, **facts})


def local_facts(home: Path, export_id: str | None) -> dict[str, Any]:
    """Its `base_model`, and the `texts` of each language that it was extended for. Empty for another project's."""
    name = str(export_id)
    path = home / "exports" / f"{name}.json"
    return read_versioned(path, FORMAT_VERSION) if name.isalnum() and path.is_file() else {}


def prior_languages_in(
    home: Path, base: Checkpoint, language: Language, corpora: Mapping[str, CorpusSettings]
) -> list[PriorLanguage]:
    """With their text where this project last read it."""
    return prior_languages(base.prior, language, corpora, local_facts(home, base.prior.export_id).get("texts", {}))
