"""The corpus stage: one folder for each member of the language, and one for the reference language."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tokext_assets.config.corpus_choice import Member
from tokext_assets.config.keyed import keyed
from tokext_assets.config.languages import Language
from tokext_assets.corpus.build import Corpus, build_corpus
from tokext_assets.corpus.discovery import find_files, format_of, is_compressed
from tokext_assets.graph.arm import Step
from tokext_assets.graph.stage import ArtifactStage, Input
from tokext_assets.notices import log
from tokext_assets.store.artifacts import Address
from tokext_assets.store.fingerprints import fingerprint
from tokext_assets.store.records import Lineage

# Rough, and on the high side.
_UNPACKING = 3
_BYTES_PER_DOCUMENT = 5000


def alphabet(language: Language) -> list[Any]:
    """Of the profiles, only what decides tokens: a new default corpus or fastText code redoes nothing."""
    ignored = {"normalizer", "fasttext", "encoder", "corpus", "evaluation_sets", "mix", "thresholds"}
    return [keyed(member.profile, ignored) for member in language.members]


class CorpusStage(ArtifactStage):
    """Cleaned training text and raw held-out text, disjoint by content; likewise of the reference language."""

    name = asset = "corpus"
    # The profile counts through each member's own key, so that a mix shares its members' corpora.
    needs = (Input("profile", "", lambda _: None, asset="language"),)
    by_method = False
    kinds = frozenset({"parquet"})

    def address(self, step: Step, member: Member | None) -> Address:
        """Of a member's corpus, or of the reference's."""

        def key() -> str:
            if member is None:
                return self.key(step.text_fingerprint(step.reference))
            return self.key(step.text_fingerprint(member.corpus), member.normalizer, alphabet(member.language))

        return Address(self.name, step.once((self, member and member.language.name), key))

    def text(self, step: Step, member: Member | None) -> Corpus:
        return Corpus(step.store.folder(self.address(step, member)))

    def key_names(self) -> list[str]:
        return ["corpus", "reference_corpus"]

    def own_keys(self, step: Step, needs: Lineage) -> Lineage:
        keys = [self.address(step, member).key for member in step.members]
        return {"corpus": fingerprint(keys) if keys[1:] else keys[0], "reference_corpus": self.address(step, None).key}

    def parts(self, step: Step) -> dict[Address, Callable[[Path], object]]:
        return {self.address(step, each): partial(self.build, step, member=each) for each in [*step.members, None]}

    def build(self, step: Step, folder: Path, member: Member | None = None) -> None:
        settings = step.inputs.pinned(member.corpus if member else step.reference)
        log.info("%s: reading %s", step.language.name, settings.label)
        if member:
            build_corpus(settings, folder, member.language, member.normalizer)
        else:
            build_corpus(settings, folder)

    def estimated_bytes(self, step: Step, address: Address | None) -> int:
        source = next((m.corpus for m in step.members if self.address(step, m) == address), step.reference)
        most = source.samples * _BYTES_PER_DOCUMENT
        if not source.path:
            return most
        files = find_files(source)
        packed = [is_compressed(file) or format_of(file, source) == "parquet" for file in files]
        return min(most, sum(f.stat().st_size * (_UNPACKING if p else 1) for f, p in zip(files, packed, strict=True)))

    def describe(self, step: Step) -> dict[str, Any]:
        reports = {member.language.name: self.text(step, member).report for member in step.members}
        counts = {key: sum(r[key] for r in reports.values()) for key in ("train_docs", "heldout_docs", "train_chars")}
        return counts | {
            "dropped_docs": sum(sum(report["dropped"].values()) for report in reports.values()),
            "warnings": " ".join(warning for report in reports.values() for warning in report["warnings"]) or "none",
            "reports": reports | {"reference": self.text(step, None).report},
        }


CORPUS = CorpusStage()
