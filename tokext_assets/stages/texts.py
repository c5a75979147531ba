"""The evaluation sets, which every report scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tokext_assets.config.corpus_choice import Member, is_bundled
from tokext_assets.config.sources import EvaluationSet
from tokext_assets.config.spec import EARLIER, HELDOUT, REFERENCE
from tokext_assets.corpus.cleaning import Cleaner, make_cleaner
from tokext_assets.corpus.documents import read_documents
from tokext_assets.corpus.stored import Corpus
from tokext_assets.formats.earlier import EarlierText
from tokext_assets.graph.arm import Step
from tokext_assets.graph.stage import Input
from tokext_assets.stages.corpus import CORPUS
from tokext_assets.stages.earlier import address_of, available_languages, corpus_of
from tokext_assets.store.fingerprints import fingerprint


@dataclass(frozen=True)
class ScoredText:
    """A member's held-out text, the reference's, an earlier language's, or a set that the user named."""

    name: str
    role: str
    fingerprint: str
    member: Member | None = None
    own: EvaluationSet | None = None
    earlier: EarlierText | None = None

    def corpus(self, step: Step) -> Corpus:
        """That it was held out from."""
        return corpus_of(step, self.earlier) if self.earlier else CORPUS.text(step, self.member)

    def cleaner(self) -> Cleaner:
        """As that corpus was cleaned."""
        if self.member:
            return make_cleaner(self.member.normalizer, 0, self.member.language.keeps_whitespace)
        return (
            make_cleaner(self.earlier.normalizer, 0, self.earlier.keeps_whitespace) if self.earlier else make_cleaner()
        )

    def documents(self, step: Step) -> Iterator[str]:
        return read_documents(step.inputs.pinned(self.own)) if self.own else self.corpus(step).heldout()

    def described(self, step: Step) -> dict[str, Any]:
        """As a record has it."""
        bundled = self.role == REFERENCE and is_bundled(step.reference)
        language = self.member.language if self.member else None
        named = language or self.earlier
        name = named.name if named else "english" if bundled else REFERENCE
        return {
            "eval_set": self.name,
            "role": self.role,
            "source": self.fingerprint,
            "eval_language": (self.own and self.own.language) or name,
            "unspaced": self.earlier.unspaced if self.earlier else bool(language and language.is_unspaced),
            "bundled": bundled,
        }


def scored_texts(step: Step) -> list[ScoredText]:
    def find() -> list[ScoredText]:
        texts = [ScoredText(step.set_name(m, HELDOUT), HELDOUT, CORPUS.address(step, m).key, m) for m in step.members]
        for name, (member, own) in step.evaluation_sets.items():
            key = fingerprint(step.text_fingerprint(own), own.parallel and step.text_fingerprint(own.parallel))
            texts.append(ScoredText(name, "extra", key, member, own))
        texts += [
            ScoredText(f"{EARLIER}/{text.name}", EARLIER, address_of(step, text).key, earlier=text)
            for text in available_languages(step)
        ]
        return [*texts, ScoredText(REFERENCE, REFERENCE, CORPUS.address(step, None).key)]

    return step.once(scored_texts, find)


EVALUATION_SETS = Input(
    "evaluation_sets",
    "the evaluation text",
    lambda step: fingerprint([(text.name, text.fingerprint) for text in scored_texts(step)]),
)
