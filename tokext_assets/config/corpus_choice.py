"""Which text a language learns from, given its profile and the user's settings."""

from dataclasses import dataclass
from pathlib import Path

from tokext_assets.config.extend import CorpusChoice
from tokext_assets.config.languages import Language
from tokext_assets.config.loading import validate
from tokext_assets.config.sources import CorpusSettings, layered
from tokext_assets.errors import UserError

SAMPLES = Path(__file__).parent.parent / "samples"
BUNDLED_ENGLISH = SAMPLES / "english.txt"


@dataclass(frozen=True)
class Member:
    """One language's share of the training text. A language that is not a mix is its own only member."""

    language: Language
    corpus: CorpusSettings
    weight: float
    normalizer: str


def members_of(language: Language, choice: CorpusChoice, normalizer: str | None) -> list[Member]:
    if language.mixed and choice.corpus.is_set:
        names = ", ".join(f"corpora.{name}.path" for name in language.mixed)
        raise UserError(f"{language.name} is a mix, so one `corpus` cannot be weighted. Set {names} instead.")
    # `corpus.hf_dataset=null` turns a profile's Hub corpus off; a null path only means that none is given here.
    shared = {key: value for key, value in choice.corpus.given().items() if value or key != "path"}
    members = []
    for member in language.members:
        keys = member.profile.corpus.given()
        if member.name in choice.corpora:
            keys = layered(keys, choice.corpora[member.name].given())
        corpus = validate(CorpusSettings, layered(keys, shared), "corpus")
        corpus.required(f"corpora.{member.name}" if language.mixed else "corpus")
        weight = language.profile.mix.get(member.name, 1.0)
        members.append(Member(member, corpus, weight, normalizer or member.profile.normalizer))
    return members


def reference_of(choice: CorpusChoice) -> CorpusSettings:
    if choice.reference_corpus.is_set:
        return choice.reference_corpus
    # The sample is so small that the usual share would hold out three documents.
    bundled = {"path": str(BUNDLED_ENGLISH), "heldout_fraction": 0.3}
    return validate(CorpusSettings, bundled | choice.reference_corpus.given() | {"path": bundled["path"]})


def is_bundled(corpus: CorpusSettings) -> bool:
    return corpus.path == str(BUNDLED_ENGLISH)
