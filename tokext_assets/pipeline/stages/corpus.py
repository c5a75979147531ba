"""The corpus stage: one folder for each member of the language, and one for the reference language."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from tokext_assets.config.corpus_choice import Member, is_bundled
from tokext_assets.config.keyed import keyed
from tokext_assets.config.languages import Language
from tokext_assets.config.sources import CorpusSettings
from tokext_assets.corpus.build import COPIED_BYTES, build_corpus, keeps_copy
from tokext_assets.corpus.cleaning import Cleaning
from tokext_assets.corpus.shards import files_as_shards
from tokext_assets.corpus.stored import Corpus
from tokext_assets.evaluation.results import Lineage
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import ArtifactStage, Input
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.notices import log
from tokext_assets.utils.workers import Workers

# Rough, and on the high side.
_BYTES_PER_DOCUMENT = 5000
UNREAD_OF_A_PROFILE = {"normalizer", "fasttext", "encoder", "corpus", "evaluation_sets", "mix", "thresholds"}
"""Only what decides tokens counts: a new default corpus or fastText code redoes nothing."""


def text_bytes(source: CorpusSettings) -> int:
    """An estimate. Of a stream, it is that of `samples`."""
    return sum(
        sum(shard.size for shard in files_as_shards(each)) if each.path else source.samples * _BYTES_PER_DOCUMENT
        for each in source.singles
    )


def alphabet(language: Language) -> list[Any]:
    return [keyed(member.profile, UNREAD_OF_A_PROFILE) for member in language.members]


class CorpusStage(ArtifactStage):
    """Cleaned training text and raw held-out text, with no document in both, for the target and reference languages."""

    name = asset = "corpus"
    version = 2
    # The profile counts through each member's own key, so that a mix shares its members' corpora.
    needs = (Input("profile", "", lambda _: None, asset="language"),)
    by_recipe = False
    kinds = frozenset({"parquet"})

    def address(self, step: Step, member: Member | None) -> Address:
        """Of a member's corpus, or of the reference's."""

        def key() -> str:
            if member is None:
                return self.key(step.text_fingerprint(step.reference))
            return self.key(step.text_fingerprint(member.corpus), member.normalizer, alphabet(member.language))

        return Address(self.name, step.once((self, member and member.name), key))

    def text(self, step: Step, member: Member | None) -> Corpus:
        folder, (source, workers) = step.store.folder(self.address(step, member)), self.reading(step, member)
        return step.once((Corpus, folder), lambda: Corpus(folder, source, workers))

    def reading(self, step: Step, member: Member | None) -> tuple[CorpusSettings, Workers]:
        """Its source, and who reads it. A cluster need not have the bundled sample at this machine's path."""
        source = step.inputs.pinned(member.corpus if member else step.reference)
        return source, Workers() if is_bundled(source) else step.workers

    def cleaning(self, step: Step, member: Member | None) -> Cleaning:
        return Cleaning.of(member) if member else Cleaning.of_reference(step.reference)

    def key_names(self) -> list[str]:
        return ["corpus", "reference_corpus"]

    def own_keys(self, step: Step, needs: Lineage) -> Lineage:
        keys = [self.address(step, member).key for member in step.members]
        return {"corpus": fingerprint(keys) if keys[1:] else keys[0], "reference_corpus": self.address(step, None).key}

    def parts(self, step: Step) -> dict[Address, Callable[[Path], object]]:
        return {self.address(step, each): partial(self.build, step, member=each) for each in [*step.members, None]}

    def build(self, step: Step, folder: Path, member: Member | None = None) -> None:
        (settings, workers), name = self.reading(step, member), self.address(step, member).key
        log.info("%s: reading %s", step.language.name, settings.label)
        build_corpus(settings, folder, self.cleaning(step, member), member.language if member else None, workers, name)

    def estimated_bytes(self, step: Step, address: Address | None) -> int:
        source = next((m.corpus for m in step.members if self.address(step, m) == address), step.reference)
        size, most = text_bytes(source), source.samples * _BYTES_PER_DOCUMENT
        return min(size, most, size if keeps_copy(source, size, most) else COPIED_BYTES)

    def describe(self, step: Step) -> dict[str, Any]:
        reports = {member.name: self.text(step, member).report for member in step.members}
        counts = {key: sum(r[key] for r in reports.values()) for key in ("train_docs", "heldout_docs", "train_chars")}
        return counts | {
            "dropped_docs": sum(sum(report["dropped"].values()) for report in reports.values()),
            "warnings": " ".join(warning for report in reports.values() for warning in report["warnings"]) or "none",
            "reports": reports | {"reference": self.text(step, None).report},
        }


CORPUS = CorpusStage()
