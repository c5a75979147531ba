"""The languages that a base was extended for before, and where their text is."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tokext_assets.config.languages import Language
from tokext_assets.config.settings import validate
from tokext_assets.config.sources import CorpusSettings, layered
from tokext_assets.corpus.cleaning import Cleaning
from tokext_assets.corpus.discovery import is_available
from tokext_assets.tokenizer.prior_extensions import PriorExtensions
from tokext_assets.utils import model_files
from tokext_assets.utils.trees import Tree

MAX_DOCUMENTS = 100_000
"""Of an earlier language's corpus. It is only protected and scored."""


@dataclass(frozen=True)
class PriorLanguage:
    name: str
    corpus: CorpusSettings
    """Not set if nobody can say where it is."""
    normalizer: str = "none"
    keeps_whitespace: bool = False
    unspaced: bool = False

    @property
    def cleaning(self) -> Cleaning:
        return Cleaning(self.normalizer, self.corpus.max_doc_chars, self.keeps_whitespace)

    @cached_property
    def is_available(self) -> bool:
        return is_available(self.corpus)

    @property
    def absence(self) -> str:
        where = f"is no longer at {self.corpus.label}" if self.corpus.is_set else "is not named"
        return (
            f"the base was extended for {self.name}, whose text {where}. Its tokens are kept, but nothing checks that "
            f"the model still reads it. Set corpora.{self.name}.path."
        )


def prior_languages(
    prior: PriorExtensions, language: Language, corpora: Mapping[str, CorpusSettings], remembered: Mapping[str, Tree]
) -> list[PriorLanguage]:
    """Other than `language`. The user's `corpora` beat those that the project `remembered`, and those the base's."""
    found, own = {}, {member.name for member in language.members}
    for text in (text for extension in prior.extensions for text in extension["texts"]):
        # A stranger's model must not choose which of this machine's files are read.
        keys = remembered.get(text["name"]) or (text["corpus"] if model_files.is_local(prior.model) else {})
        if not all(each.get("path") or each.get("hf_dataset") for each in keys.get("sources", {}).values()):
            keys = {}  # An export names no path.
        if text["name"] in corpora:
            keys = layered(keys, corpora[text["name"]].given())
        corpus = validate(CorpusSettings, keys, f"{prior.model}/{model_files.MANIFEST}")
        corpus = corpus.model_copy(update={"samples": min(corpus.samples, MAX_DOCUMENTS)})
        found[text["name"]] = PriorLanguage(**text | {"corpus": corpus})
    return [text for name, text in found.items() if name not in own]
