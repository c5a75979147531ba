"""The languages that the base was extended for before. They are protected and scored, like the reference language."""

from tokext_assets.corpus.build import build_corpus
from tokext_assets.corpus.prior_languages import PriorLanguage
from tokext_assets.corpus.stored import Corpus
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import Input
from tokext_assets.pipeline.stages.corpus import CORPUS
from tokext_assets.pipeline.store.artifacts import Address
from tokext_assets.pipeline.store.exports import prior_languages_in
from tokext_assets.utils.fingerprints import fingerprint

KIND = "earlier_corpus"


def languages_of(step: Step) -> list[PriorLanguage]:
    return step.once(languages_of, lambda: prior_languages_in(step.home, step.base, step.language, step.corpora))


def available_languages(step: Step) -> list[PriorLanguage]:
    return [text for text in languages_of(step) if text.is_available]


def address_of(step: Step, text: PriorLanguage) -> Address:
    content = step.text_fingerprint(text.corpus)
    return Address(KIND, fingerprint(KIND, CORPUS.version, content, text.normalizer, text.keeps_whitespace))


def corpus_of(step: Step, text: PriorLanguage) -> Corpus:
    source, address = step.inputs.pinned(text.corpus), address_of(step, text)
    built = step.store.get(
        address, lambda folder: build_corpus(source, folder, text.cleaning, None, step.workers, address.key)
    )
    return Corpus(built.folder, source, step.workers)


def prior_corpora(step: Step) -> list[Corpus]:
    return [corpus_of(step, text) for text in available_languages(step)]


def _fingerprint(step: Step) -> str | None:
    if not (extensions := step.base.prior.extensions):
        return None
    ids = [(extension["language"], extension["new_ids"]) for extension in extensions]
    return fingerprint(ids, [(text.name, address_of(step, text).key) for text in available_languages(step)])


PRIOR_LANGUAGES = Input("earlier_languages", "the base's earlier languages", _fingerprint)
