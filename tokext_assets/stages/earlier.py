"""The languages that the base was extended for before. They are protected and scored, like the reference language."""

from pathlib import Path

from tokext_assets.corpus.build import Corpus, build_corpus
from tokext_assets.corpus.earlier import Blend, is_at_hand
from tokext_assets.formats.earlier import EarlierText, earlier_extensions, earlier_texts
from tokext_assets.graph.arm import Step
from tokext_assets.graph.stage import Input
from tokext_assets.stages.corpus import CORPUS
from tokext_assets.store.artifacts import Address
from tokext_assets.store.fingerprints import fingerprint

KIND = "earlier_corpus"


def languages_of(step: Step) -> list[EarlierText]:
    return step.once(
        languages_of, lambda: earlier_texts(step.base_model, step.language, step.corpora, step.inputs.offline)
    )


def at_hand(step: Step) -> list[EarlierText]:
    return [text for text in languages_of(step) if is_at_hand(text.corpus)]


def address_of(step: Step, text: EarlierText) -> Address:
    return Address(KIND, fingerprint(KIND, step.text_fingerprint(text.corpus), text.normalizer, text.keeps_whitespace))


def corpus_of(step: Step, text: EarlierText) -> Corpus:
    def build(folder: Path) -> None:
        build_corpus(
            step.inputs.pinned(text.corpus), folder, None, text.normalizer, keep_whitespace=text.keeps_whitespace
        )

    return Corpus(step.store.get(address_of(step, text), build).folder)


def unchanging_text(step: Step) -> Blend:
    """Of all the languages in which the model must stay as it is."""
    return Blend([CORPUS.text(step, None), *(corpus_of(step, text) for text in at_hand(step))])


def _fingerprint(step: Step) -> str | None:
    if not (
        extensions := step.once(earlier_extensions, lambda: earlier_extensions(step.base_model, step.inputs.offline))
    ):
        return None
    rows = [(extension["language"], extension["new_ids"]) for extension in extensions]
    return fingerprint(rows, [(text.name, address_of(step, text).key) for text in at_hand(step)])


EARLIER = Input("earlier_languages", "the base's earlier languages", _fingerprint)
