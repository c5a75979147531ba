"""The evaluation sets, which every report scores."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tokext_assets.config.corpus_choice import Member, is_bundled
from tokext_assets.config.sources import EvaluationSet
from tokext_assets.config.spec import EARLIER, HELDOUT, REFERENCE
from tokext_assets.corpus.cleaning import Cleaner, make_cleaner
from tokext_assets.corpus.documents import read_documents
from tokext_assets.corpus.prior_languages import PriorLanguage
from tokext_assets.corpus.samples import WRITTEN_DOCUMENT_CHARS, documents_to_write
from tokext_assets.corpus.stored import Corpus
from tokext_assets.evaluation.metrics.overlap import overlapping_documents
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import Input
from tokext_assets.pipeline.stages.base_text import sample_address, sampled_text, text_start
from tokext_assets.pipeline.stages.corpus import CORPUS
from tokext_assets.pipeline.stages.prior_languages import address_of, available_languages, corpus_of
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.fingerprints import fingerprint

MOST_SAMPLED_CHARS = 500_000


@dataclass(frozen=True)
class ScoredText:
    """A member's held-out text, the reference's, an earlier language's, or a set that the user named."""

    name: str
    role: str
    fingerprint: str
    member: Member | None = None
    own: EvaluationSet | None = None
    prior: PriorLanguage | None = None
    sampled_docs: int = 0
    """Of a reference that the base writes itself."""

    def corpus(self, step: Step) -> Corpus:
        """That it was held out from."""
        return corpus_of(step, self.prior) if self.prior else CORPUS.text(step, self.member)

    def cleaner(self) -> Cleaner:
        """As that corpus was cleaned."""
        if self.member:
            return make_cleaner(self.member.normalizer, 0, self.member.language.keeps_whitespace)
        return make_cleaner(self.prior.normalizer, 0, self.prior.keeps_whitespace) if self.prior else make_cleaner()

    def training_text(self, step: Step) -> list[Corpus]:
        """All that its sentences must not occur in."""
        if self.sampled_docs:
            return []
        return [self.corpus(step)] if self.prior else [CORPUS.text(step, each) for each in [*step.members, None]]

    def documents(self, step: Step) -> Iterator[str]:
        """Without those that overlap the training text."""
        return self.without_overlap(step, self._all_documents(step))

    def without_overlap(self, step: Step, documents: Iterable[str]) -> Iterator[str]:
        """`documents` are its own, or their translations."""
        self.require_unseen_text(step)
        overlapping = set(self.overlapping(step))
        return (document for number, document in enumerate(documents) if number not in overlapping)

    def overlapping(self, step: Step) -> list[int]:
        """By number. No held-out document is a training one, but it may share most of its sentences with some."""
        return [number for number, overlaps in enumerate(self._overlaps(step)) if overlaps]

    def is_all_seen(self, step: Step) -> bool:
        return bool(found := self._overlaps(step)) and all(found)

    def require_unseen_text(self, step: Step) -> None:
        if self.is_all_seen(step):
            raise UserError(self.why_unscored)

    @property
    def why_unscored(self) -> str:
        return (
            f"every document of the evaluation set {self.name} is mostly in the training text, so it cannot judge "
            "anything. Give text that the corpus does not hold, or remove the corpus's near-duplicates."
        )

    def _overlaps(self, step: Step) -> list[bool]:
        def find() -> list[bool]:
            training = self.training_text(step) if self.own else self._of_its_language(step)
            return overlapping_documents(self._all_documents(step), training, self.cleaner())

        return [] if self.sampled_docs else step.store.measured(Address("overlaps", self.fingerprint), find)

    def _of_its_language(self, step: Step) -> list[Corpus]:
        """Two sources may hold the same document."""
        return (
            [CORPUS.text(step, each) for each in _siblings(step, self.member)] if self.member else [self.corpus(step)]
        )

    def _all_documents(self, step: Step) -> Iterator[str]:
        if self.sampled_docs:
            return iter(sampled_text(step, "heldout", self.sampled_docs))
        return read_documents(step.inputs.pinned(self.own)) if self.own else self.corpus(step).heldout()

    def described(self, step: Step) -> dict[str, Any]:
        """As a record has it."""
        bundled = self.role == REFERENCE and is_bundled(step.reference) and not self.sampled_docs
        language = self.member.language if self.member else None
        named = language or self.prior
        name = named.name if named else "english" if bundled else REFERENCE
        return {
            "eval_set": self.name,
            "role": self.role,
            "source": self.fingerprint,
            "eval_language": (self.own and self.own.language) or name,
            "unspaced": self.prior.unspaced if self.prior else bool(language and language.is_unspaced),
            "weight": self.member.weight if self.member else 1.0,
            "bundled": bundled,
            "sampled": bool(self.sampled_docs),
        }


def _siblings(step: Step, member: Member) -> list[Member]:
    return [each for each in step.members if each.language.name == member.language.name]


def heldout_texts(step: Step) -> list[ScoredText]:
    def key(member: Member) -> str:
        own, *others = (CORPUS.address(step, each).key for each in [member, *_siblings(step, member)])
        return fingerprint(own, others) if member.source_name else own

    return [ScoredText(step.set_name(member, HELDOUT), HELDOUT, key(member), member) for member in step.members]


def counted_texts(step: Step) -> list[ScoredText]:
    """For a stage that runs no model."""

    def find() -> list[ScoredText]:
        texts = heldout_texts(step)
        for name, (member, own) in step.evaluation_sets.items():
            # They decide what is left out.
            corpora = [CORPUS.address(step, each).key for each in [*step.members, None]]
            key = fingerprint(step.text_fingerprint(own), own.parallel and step.text_fingerprint(own.parallel), corpora)
            texts.append(ScoredText(name, "extra", key, member, own))
        texts += [
            ScoredText(f"{EARLIER}/{text.name}", EARLIER, address_of(step, text).key, prior=text)
            for text in available_languages(step)
        ]
        return [*texts, ScoredText(REFERENCE, REFERENCE, CORPUS.address(step, None).key)]

    return step.once(counted_texts, find)


def scored_texts(step: Step) -> list[ScoredText]:
    """For one that does, and reads `bpb`. No model is judged on the few paragraphs of the bundled sample."""
    *others, reference = counted_texts(step)
    if is_bundled(step.reference):
        caps = step.settings.bpb.max_bytes, WRITTEN_DOCUMENT_CHARS * step.settings.bpb.max_docs
        count = documents_to_write(min(cap for cap in (*caps, MOST_SAMPLED_CHARS) if cap > 0))
        reference = ScoredText(REFERENCE, REFERENCE, sample_address(step, "heldout", count).key, sampled_docs=count)
    return [*others, reference]


def prepare_to_score(step: Step) -> list[str]:
    """Has the base do what it must do first, and returns the tokens that start a text."""
    if count := scored_texts(step)[-1].sampled_docs:
        sampled_text(step, "heldout", count)
    return text_start(step)


def _as_input(texts: Callable[[Step], list[ScoredText]], name: str) -> Input:
    return Input(name, "the evaluation text", lambda step: fingerprint([(t.name, t.fingerprint) for t in texts(step)]))


COUNTED_SETS, SCORED_SETS = _as_input(counted_texts, "evaluation_sets"), _as_input(scored_texts, "scored_sets")
