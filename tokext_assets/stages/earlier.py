"""The languages that the base was extended for before. They are protected and scored, like the reference language."""

from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.cleaning import Cleaning
from tokext_assets.corpus.earlier import Blend, is_available
from tokext_assets.corpus.stored import Corpus
from tokext_assets.formats.earlier import EarlierText, earlier_extensions, earlier_texts
from tokext_assets.graph.arm import Step
from tokext_assets.graph.stage import Input
from tokext_assets.stages.corpus import CORPUS
from tokext_assets.store.artifacts import Address
from tokext_assets.store.fingerprints import fingerprint

KIND = "earlier_corpus"


def languages_of(step: Step) -> list[EarlierText]:
    return step.once(
        languages_of,
        lambda: earlier_texts(step.base_model, step.language, step.corpora, step.home, step.inputs.offline),
    )


def available_languages(step: Step) -> list[EarlierText]:
    return [text for text in languages_of(step) if is_available(text.corpus)]


def address_of(step: Step, text: EarlierText) -> Address:
    return Address(
        KIND,
        fingerprint(KIND, CORPUS.version, step.text_fingerprint(text.corpus), text.normalizer, text.keeps_whitespace),
    )


def corpus_of(step: Step, text: EarlierText) -> Corpus:
    source, address = step.inputs.pinned(text.corpus), address_of(step, text)
    cleaning = Cleaning(*text.cleaning)
    built = step.store.get(
        address, lambda folder: build_corpus(source, folder, cleaning, None, step.workers, address.key)
    )
    return Corpus(built.folder, source, step.workers)


def unchanging_text(step: Step) -> Blend:
    """Of all the languages in which the model must stay as it is."""
    return Blend([CORPUS.text(step, None), *(corpus_of(step, text) for text in available_languages(step))])


def _fingerprint(step: Step) -> str | None:
    if not (
        extensions := step.once(earlier_extensions, lambda: earlier_extensions(step.base_model, step.inputs.offline))
    ):
        return None
    rows = [(extension["language"], extension["new_ids"]) for extension in extensions]
    return fingerprint(rows, [(text.name, address_of(step, text).key) for text in available_languages(step)])


EARLIER = Input("earlier_languages", "the base's earlier languages", _fingerprint)
