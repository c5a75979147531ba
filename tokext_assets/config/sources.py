"""Where text comes from, and how much of it is taken."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from tokext_assets.config.settings import Settings
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.remote import refuse_credentials
from tokext_assets.utils.trees import Tree


def lower_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return value


AnyCase = BeforeValidator(lower_case)
CommaSeparated = BeforeValidator(_as_list)
Name = Annotated[str, AnyCase, Field(pattern=r"^[a-z0-9][a-z0-9_.-]*$", max_length=100)]
"""Names become partition keys and file names, so they hold no `|` or `/`."""
Normalizer = Annotated[Literal["none", "nfc", "nfkc", "devanagari"], AnyCase]
FileFormat = Literal["parquet", "jsonl", "json", "csv", "unquoted_tsv", "text", "document", "arrow"]

HUB_KEYS = ("hf_dataset", "hf_name", "hf_split", "hf_data_dir", "hf_data_files", "hf_revision")


class Source(Settings):
    aliases: ClassVar = {"hf_config": "hf_name"}

    path: str | None = Field(None, description="A file, folder or glob: local, or an address such as `s3://`.")
    glob: str | None = Field(None, description="The files to take from a folder. Unset: Parquet if any, else all.")
    format: FileFormat | None = Field(None, description="The files' format, where their names do not tell.")
    text_field: str = Field(
        "text", description="The column that holds the text. A dot goes inside it: `translation.hi`."
    )
    hf_dataset: str | None = Field(None, description="A Hub data set, or a local data set folder.")
    hf_name: str | None = Field(None, description="Its configuration. Also `hf_config`.")
    hf_split: str | None = Field(None, description="Its split. Unset: `train`.")
    hf_data_dir: str | None = Field(None, description="Given to `load_dataset`.")
    hf_data_files: str | list[str] | dict[str, str | list[str]] | None = Field(None, description="Likewise.")
    hf_revision: str | None = Field(None, description="Likewise.")
    streaming: bool = Field(True, description="False downloads and caches the data set.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        refuse_credentials(self.path or "")
        if self.path and self.hf_dataset:
            raise ValueError(
                f"both path ({self.path}) and hf_dataset ({self.hf_dataset}) are set. Set one of them to null, "
                "such as corpus.hf_dataset=null"
            )
        return self

    @property
    def is_set(self) -> bool:
        return bool(self.path or self.hf_dataset)

    @property
    def label(self) -> str:
        return self.path or f"hf:{self.hf_dataset}:{self.hf_name or '-'}:{self.hf_split or 'train'}"

    @property
    def singles(self) -> Sequence["Source"]:
        """A corpus may be made of several sources."""
        return [self]

    def required(self, key: str) -> Self:
        if not self.is_set:
            raise UserError(
                f"no text is named (corpus_source_unset). Set {key}.path to local files, "
                f"or {key}.hf_dataset to a Hub data set."
            )
        return self


class WeightedSource(Source):
    weight: PositiveFloat = Field(1, description="Its share of the text, relative to the others, whatever its size.")


class CorpusSettings(Source):
    sources: dict[Name, WeightedSource] = Field(
        {}, description="Several sources by name, in place of one. The other keys here hold for each."
    )
    samples: PositiveInt = Field(1_000_000, description="The most documents to keep, after cleaning.")
    max_doc_chars: NonNegativeInt = Field(
        0, description="Cuts training documents to this many characters. 0 is no limit."
    )
    min_frequency: NonNegativeInt = Field(0, description="The lowest count at which a pair is merged.")
    diversify: bool = Field(True, description="Draws `samples` at random. False takes the first documents.")
    heldout_fraction: float = Field(0.05, gt=0, lt=1, description="The share of documents that `run` holds out.")
    heldout_docs: PositiveInt = Field(1000, description="The most documents that `run` holds out.")
    as_typed: bool = Field(
        True, description="Reads decomposed accents and the presentation forms of PDFs as the letters that people type."
    )
    min_script_share: float = Field(
        0.5, ge=0, le=1, description="A corpus with a lower share of its letters in the language's script is refused."
    )
    keep_copy: bool | None = Field(
        None, description="Stores a copy of the cleaned text. Unset: only of a small corpus, or of a small sample."
    )

    @model_validator(mode="before")
    @classmethod
    def _sources_by_name(cls, data: Any) -> Any:
        if isinstance(data, list) or (isinstance(data, dict) and isinstance(data.get("sources"), list)):
            raise ValueError("several sources go by name: `sources: {wiki: {path: a}, logs: {path: b, weight: 2}}`")
        if isinstance(data, dict) and isinstance(sources := data.get("sources"), dict):  # Null takes one out.
            return data | {"sources": {name: source for name, source in sources.items() if source is not None}}
        return data

    @model_validator(mode="after")
    def _one_or_several(self) -> Self:
        if self.sources and (self.path or self.hf_dataset):
            raise ValueError(f"both sources and {self.path or self.hf_dataset} are set. Make that one of the sources")
        if unset := [name for name, source in self.sources.items() if not source.is_set]:
            raise ValueError(f"sources.{unset[0]} names no text. Set its path or its hf_dataset")
        return self

    @property
    def is_set(self) -> bool:
        return bool(self.sources) or super().is_set

    @property
    def label(self) -> str:
        return " + ".join(source.label for source in self.sources.values()) or super().label

    def by_source(self) -> dict[str, tuple["CorpusSettings", float]]:
        """Each as a corpus of its own, with its share. One that is not made of several has the name ""."""
        shared: Tree = self.given() | {"sources": {}}
        total = sum(source.weight for source in self.sources.values())
        return {
            name: (
                CorpusSettings(**shared | own.model_dump(exclude_unset=True, exclude={"weight"})),
                own.weight / total,
            )
            for name, own in sorted(self.sources.items())
        } or {"": (self, 1.0)}

    @property
    def singles(self) -> Sequence[Source]:
        return [corpus for corpus, _ in self.by_source().values()]


class EvaluationText(Source):
    skip_docs: NonNegativeInt = Field(0, description="Non-blank documents to skip.")
    num_docs: NonNegativeInt = Field(0, description="Documents to score after those; 0 is all.")


class EvaluationSet(EvaluationText):
    language: str | None = Field(None, description="A label, for a set in a neighbouring language.")
    parallel: Source | None = Field(None, description="The same documents in English, in the same order.")


def layered(lower: Tree, upper: Tree) -> Tree:
    """One source's keys over another's. Naming other text drops the keys that described the text before it."""
    renames_text = upper.get("path") or (upper.get("hf_dataset") not in (None, lower.get("hf_dataset")))
    if (renames_text or upper.get("sources")) and any(map(lower.get, ("path", "hf_dataset", "sources"))):
        same_kind = any(upper.get(key) and lower.get(key) for key in ("path", "sources"))
        dropped = () if same_kind else ("path", "sources", "glob", "format", "text_field", "hf_config", *HUB_KEYS)
        lower = {key: value for key, value in lower.items() if key not in dropped}
    if isinstance(below := lower.get("sources"), dict) and isinstance(above := upper.get("sources"), dict):
        both = (name for name in above if isinstance(below.get(name), dict) and isinstance(above[name], dict))
        upper = upper | {"sources": below | above | {name: layered(below[name], above[name]) for name in both}}
    return lower | upper


def outranked_corpora(lower: Tree, upper: Tree, languages: Collection[str]) -> Tree:
    """`lower`, without what its `corpora` says of these languages and the `corpus` of a stronger layer says anew."""
    corpus, corpora = upper.get("corpus"), lower.get("corpora")
    if not (isinstance(corpus, dict) and isinstance(corpora, dict)):
        return lower
    corpus = without_null_path(corpus)
    outranked = {
        name: {key: value for key, value in layered(own, corpus).items() if key not in corpus}
        for name, own in corpora.items()
        if lower_case(name) in languages and isinstance(own, dict)
    }
    return lower | {"corpora": corpora | outranked}


def without_null_path(source: Tree) -> Tree:
    """`hf_dataset=null` turns a profile's Hub corpus off; a null path only means that none is given here."""
    return {key: value for key, value in source.items() if value or key != "path"}
