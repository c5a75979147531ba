"""What a base was extended for before, where it is one of tokext's own checkpoints."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from tokext_assets.config.corpus_choice import Member
from tokext_assets.config.languages import SHIPPED, Language, load_language
from tokext_assets.tokenizer.token_ids import as_ranges, from_ranges, new_ids_of
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.trees import Tree


@dataclass(frozen=True)
class PriorExtensions:
    model: str = ""
    extensions: Sequence[Tree] = ()
    """Oldest first. Each has its `language`, its `new_ids` in this base, and the `texts` that it learned from."""
    export_id: str | None = None

    @classmethod
    def of(cls, model: str, init_report: Tree, manifest: Tree) -> "PriorExtensions":
        if not {"language", "new_rows", "vocab_size"} <= init_report.keys():
            return cls()
        language, settings = init_report["language"], manifest.get("lineage", {}).get("settings")
        texts = manifest.get("texts") or _texts_by_settings(language, settings)
        own = {"language": language, "new_ids": as_ranges(new_ids_of(init_report)), "texts": texts}
        return cls(model, [*init_report.get("earlier", ()), own], manifest.get("export_id"))

    @property
    def ids(self) -> list[int]:
        return [i for extension in self.extensions for i in from_ranges(extension["new_ids"])]


def described(member: Member) -> Tree:
    """As a manifest holds it."""
    return _text_of(member.language, member.whole.given(), member.normalizer)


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
