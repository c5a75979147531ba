"""The languages that a base was already extended for, where it is one of tokext's own checkpoints."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokext_assets.config.corpus_choice import Member
from tokext_assets.config.languages import SHIPPED, Language, load_language
from tokext_assets.config.loading import Tree, validate
from tokext_assets.config.sources import CorpusSettings, layered
from tokext_assets.errors import UserError
from tokext_assets.files import read_optional_json
from tokext_assets.formats import models
from tokext_assets.formats.exported import local_facts
from tokext_assets.formats.token_ids import as_ranges, from_ranges, new_ids_of

MAX_DOCUMENTS = 100_000
"""Of an earlier language's corpus. It is only protected and scored."""


@dataclass(frozen=True)
class EarlierText:
    name: str
    corpus: CorpusSettings
    """Not set if nobody can say where it is."""
    normalizer: str = "none"
    keeps_whitespace: bool = False
    unspaced: bool = False

    @property
    def cleaning(self) -> tuple[str, int, bool]:
        """The arguments of `Cleaning`."""
        return self.normalizer, self.corpus.max_doc_chars, self.keeps_whitespace

    @property
    def absence(self) -> str:
        where = f"is no longer at {self.corpus.label}" if self.corpus.is_set else "is not named"
        return (
            f"the base was extended for {self.name}, whose text {where}. Its tokens are kept, but nothing checks that "
            f"the model still reads it. Set corpora.{self.name}.path."
        )


def described(member: Member) -> Tree:
    """As a manifest holds it."""
    return _text_of(member.language, member.corpus.given(), member.normalizer)


def earlier_extensions(model: str, offline: bool = False) -> list[dict[str, Any]]:
    """Oldest first. Each has its `language`, its `new_ids` in this base, and the `texts` that it learned from."""
    if Path(model).expanduser().is_file() or not (models.is_local(model) or "/" in model):
        return []
    folder = models.tokenizer_folder(model, offline)
    report, manifest = (read_optional_json(folder / name) for name in (models.INIT_REPORT, models.MANIFEST))
    if not {"language", "new_rows", "vocab_size"} <= report.keys():
        return []
    texts = manifest.get("texts") or _texts_by_settings(report["language"], manifest.get("lineage", {}).get("settings"))
    own = {"language": report["language"], "new_ids": as_ranges(new_ids_of(report)), "texts": texts}
    return [*report.get("earlier", ()), own]


def earlier_ids(model: str) -> list[int]:
    return [i for extension in earlier_extensions(model) for i in from_ranges(extension["new_ids"])]


def earlier_texts(
    model: str, language: Language, corpora: Mapping[str, CorpusSettings], home: Path, offline: bool = False
) -> list[EarlierText]:
    """Of the languages other than `language`. `corpora` beats what `home` or the base recorded."""
    found, own = {}, {member.name for member in language.members}
    texts = [text for extension in earlier_extensions(model, offline) for text in extension["texts"]]
    manifest = read_optional_json(models.tokenizer_folder(model, offline) / models.MANIFEST) if texts else {}
    kept = local_facts(home, manifest).get("texts", {})
    for text in texts:
        # A stranger's model must not choose which of this machine's files are read.
        keys = kept.get(text["name"]) or (text["corpus"] if models.is_local(model) else {})
        if text["name"] in corpora:
            keys = layered(keys, corpora[text["name"]].given())
        corpus = validate(CorpusSettings, keys, f"{model}/{models.MANIFEST}")
        corpus = corpus.model_copy(update={"samples": min(corpus.samples, MAX_DOCUMENTS)})
        found[text["name"]] = EarlierText(**text | {"corpus": corpus})
    return [text for name, text in found.items() if name not in own]


def _text_of(language: Language, corpus: Tree, normalizer: str) -> Tree:
    traits = {"keeps_whitespace": language.keeps_whitespace, "unspaced": language.is_unspaced}
    return {"name": language.name, "corpus": corpus, "normalizer": normalizer} | traits


def _texts_by_settings(name: str, settings: Tree | None) -> list[Tree]:
    """For a checkpoint with no manifest, or with one of the first release."""

    def corpus(member: str) -> Tree:
        given = [(settings or {}).get("corpus"), (settings or {}).get("corpora", {}).get(member)]
        return next((keys for keys in given if keys and (keys.get("path") or keys.get("hf_dataset"))), {})

    with suppress(UserError):
        members = load_language(name, SHIPPED.parent).members
        return [_text_of(member, corpus(member.name), member.profile.normalizer) for member in members]
    return [{"name": name, "corpus": corpus(name)}]
