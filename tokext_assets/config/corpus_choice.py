"""Which text a language learns from, given its profile and the user's settings."""

from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from tokext_assets.config.execution import DaskSettings
from tokext_assets.config.languages import Language
from tokext_assets.config.settings import Settings, validate
from tokext_assets.config.sources import CorpusSettings, Name, Source, layered, without_null_path
from tokext_assets.utils.errors import UserError

SAMPLES = Path(__file__).parent.parent / "samples"
DEMO_TEXT = SAMPLES / "demo"
BUNDLED_ENGLISH = SAMPLES / "english.txt"
_OF_THE_TEXT = (*Source.model_fields, "sources")


class CorpusChoice(Settings):
    corpus: CorpusSettings = Field(
        default_factory=CorpusSettings.model_construct, description="Text to learn from. Unset: the profile's."
    )
    corpora: dict[Name, CorpusSettings] = Field({}, description="A corpus for each language, or member of a mix.")
    reference_corpus: CorpusSettings = Field(
        default_factory=CorpusSettings.model_construct,
        description="Text of a language that the model must not forget. Unset: text sampled from the base.",
    )
    trust_remote_code: bool = Field(False, description="Lets Transformers run code that comes with the model.")
    dask: DaskSettings = Field(default_factory=DaskSettings.model_construct)


@dataclass(frozen=True)
class Member:
    """One source of one language, with its share of the training text."""

    language: Language
    corpus: CorpusSettings
    weight: float
    normalizer: str
    source_name: str
    """Empty where the language has one source."""
    whole: CorpusSettings
    """All sources of its language."""

    @property
    def name(self) -> str:
        return "/".join(filter(None, (self.language.name, self.source_name)))


def members_of(language: Language, choice: CorpusChoice, normalizer: str | None) -> list[Member]:
    shared, members = without_null_path(choice.corpus.given()), []
    for member in language.members:
        own, keys = choice.corpora.get(member.name), member.profile.corpus.given()
        if own and own.is_set and choice.corpus.is_set:  # The keys that describe the other text do not fit this one.
            keys = layered(keys, {key: value for key, value in shared.items() if key not in _OF_THE_TEXT})
        elif language.mixed and choice.corpus.is_set:
            names = ", ".join(f"corpora.{name}.path" for name in language.mixed)
            raise UserError(f"{language.name} is a mix, so one `corpus` cannot be weighted. Set {names} instead.")
        else:
            keys = layered(keys, shared)
        corpus = validate(CorpusSettings, layered(keys, without_null_path(own.given())) if own else keys, "corpus")
        corpus.required(f"corpora.{member.name}" if language.mixed else "corpus")
        weight = language.profile.mix.get(member.name, 1.0)
        members += [
            Member(member, own, weight * share, normalizer or member.profile.normalizer, name, corpus)
            for name, (own, share) in corpus.by_source().items()
        ]
    return members


def reference_of(choice: CorpusChoice) -> CorpusSettings:
    """The bundled sample stands in only where tokens are counted. A model is trained and judged on its base's text."""
    if choice.reference_corpus.is_set:
        return choice.reference_corpus
    # The sample is so small that the usual share would hold out three documents.
    bundled = {"path": str(BUNDLED_ENGLISH), "heldout_fraction": 0.3}
    return validate(CorpusSettings, bundled | choice.reference_corpus.given() | {"path": bundled["path"]})


def is_bundled(corpus: CorpusSettings) -> bool:
    return corpus.path == str(BUNDLED_ENGLISH)
