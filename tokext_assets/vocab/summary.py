"""`summary.json`: what was asked of the tokenizer stage, in the reference's fields."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokext_assets.config.corpus_choice import Member
from tokext_assets.config.languages import Language
from tokext_assets.config.vocabulary import VocabularySettings
from tokext_assets.utils.files import folder_listing, write_json
from tokext_assets.utils.model_files import SUMMARY

FORMAT_VERSION = 1


def describe_settings(settings: VocabularySettings, language: Language, members: Sequence[Member]) -> dict[str, Any]:
    profile = language.profile
    corpora = {member.name: member.corpus.tree() | {"weight": member.weight} for member in members}
    return {
        "method": settings.vocab_method,
        "language": language.name,
        "language_source": "config",
        "script_normalizer": ",".join(dict.fromkeys(member.normalizer for member in members)),
        "remove_script": ",".join(language.scripts if settings.remove_script is None else settings.remove_script),
        "language_overrides": {
            "script_normalizer": settings.script_normalizer is not None,
            "remove_script": settings.remove_script is not None,
        },
        "language_profile_defaults": {
            "script_normalizer": profile.normalizer,
            "remove_script": ",".join(language.scripts),
            "fasttext": profile.fasttext,
            "encoder": profile.encoder,
        },
        "extension_size": settings.extension_size,
        "min_documents": settings.min_documents,
        "corpus": corpora if language.mixed or not members else members[0].whole.tree(),
    }


def write_summary(folder: Path, fields: dict[str, Any], model_id: str, output: Path, warnings: list[str]) -> None:
    summary = {"format_version": FORMAT_VERSION, "model_id": model_id, **fields}
    write_json(folder / SUMMARY, summary | {"output": output, "warnings": warnings, "files": folder_listing(folder)})
