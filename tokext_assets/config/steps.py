"""The settings of Nemotron's four step commands and of `inspect`, from `-c` and overrides."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
    model_validator,
)

from tokext_assets.config.corpus_choice import CorpusChoice, members_of
from tokext_assets.config.evaluation import Windowing
from tokext_assets.config.initialisers import InitialiserSettings
from tokext_assets.config.languages import load_language
from tokext_assets.config.overrides import parse_overrides
from tokext_assets.config.project import Project
from tokext_assets.config.settings import S, Settings, validate
from tokext_assets.config.sources import AnyCase, EvaluationText, Source, lower_case, outranked_corpora
from tokext_assets.config.vocabulary import Method, VocabularySettings
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.trees import Tree, merged
from tokext_assets.utils.yaml_files import read_yaml

STOCK = Path(__file__).parent / "stock"
_CORPUS_KEYS = {"data_file": "path", "hf_config": "hf_name"} | {
    key: key for key in ("text_field", "hf_dataset", "hf_split", "skip_docs")
}


class TokenizerChoice(Settings):
    tokenizer_metadata: str | dict[str, Any] | None = Field(
        None, description="A metadata file, or its keys. Unset: the one beside the tokenizer, or else worked out."
    )
    tokenizer_options: dict[str, Any] = Field(
        {}, description="Options of the tokenizer's library, such as `pattern` or `vocab_file`."
    )


class ExtendSettings(CorpusChoice, VocabularySettings, TokenizerChoice):
    model_id: str | None = Field(
        None, description="The base: a Hub id, folder or file. Unset: tokext.yaml's `base_model`."
    )
    language: Annotated[str, AnyCase] | None = Field(None, description="A profile's name. Unset: hindi.")
    heldout_corpus: EvaluationText = Field(
        default_factory=EvaluationText.model_construct,
        description="Text for the budget curve. Unset: a sample of the training text.",
    )
    batch_size: PositiveInt = Field(1000, description="Documents cleaned and counted at a time.")
    output_dir: str = Field(
        "./output/tokenizer_extension",
        min_length=1,
        description="The tokenizer is written to `<output_dir>/<method>/`.",
    )


class InitSettings(CorpusChoice, InitialiserSettings):
    base_model: str | None = Field(None, min_length=1, description="A Hub id or folder. Unset: tokext.yaml's.")
    extended_tokenizer: str = Field(
        "./output/tokenizer_extension/add", min_length=1, description="The folder that `extend` wrote."
    )
    output_dir: str = Field("./output/resized_checkpoint", min_length=1, description="The folder for the checkpoint.")
    language: Annotated[str, AnyCase] | None = Field(None, description="Unset: the extended tokenizer's, or hindi.")
    arm: Method | None = Field(None, description="The method that made the tokenizer. Unset: as its folder says.")


class EvaluateSettings(TokenizerChoice):
    tokenizer: str = Field(
        "./output/tokenizer_extension/replace", min_length=1, description="A Hub id, folder or file."
    )
    label: str | None = Field(None, description="Free text. Unset: the value of `tokenizer`.")
    corpus: EvaluationText = Field(default_factory=EvaluationText.model_construct, description="The text to score.")
    base_tokenizer: str | None = Field(None, description="Adds the figures that compare with this base.")
    parallel_corpus: Source | None = Field(None, description="The same documents in English; adds parity.")
    batch_size: PositiveInt = Field(1000, description="Documents encoded at a time.")
    output: str | None = Field(None, description="A file for the JSON report.")
    trust_remote_code: bool = Field(False, description="Lets Transformers run code that comes with the tokenizer.")


class EvalInitSettings(Windowing):
    models: list[str] = Field(["./output/resized_checkpoint"], description="Checkpoints to score: a list, or one.")
    base_model: str | None = Field(None, description="Scored first; the others are compared with it.")
    data_file: str | None = Field(None, description="Local text. Also `corpus.path`. Overrides `hf_dataset`.")
    text_field: str | None = Field(None, description="This and the next four also work under `corpus`.")
    hf_dataset: str | None = Field(None, description="A Hub data set, streamed.")
    hf_config: str | None = Field(None, description="Its configuration.")
    hf_split: str | None = Field(None, description="Its split.")
    skip_docs: NonNegativeInt | None = Field(None, description="Non-blank documents to skip.")
    corpus: EvaluationText = Field(default_factory=EvaluationText.model_construct, description="The text to score.")
    max_docs: int = Field(-1, description="Documents to score; 0 or less is no cap.")
    max_tokens: int = Field(-1, description="Stops after the document that reaches this; 0 or less is no cap.")
    allow_token_cap_comparison: bool = Field(False, description="Allows `max_tokens` alone on several models.")
    output_json: str | None = Field(None, description="A file for the JSON report.")
    trust_remote_code: bool = Field(False, description="Lets Transformers run code that comes with the models.")

    @field_validator("models", mode="before")
    @classmethod
    def _at_least_one(cls, value: Any) -> Any:
        if not value:
            raise ValueError("no model is named (empty_models). Give checkpoints, such as models=[./a,./b]")
        return value if isinstance(value, list) else [value]

    @model_validator(mode="after")
    def _same_text_for_all(self) -> Self:
        if self.compares and self.max_tokens > 0 >= self.max_docs and not self.allow_token_cap_comparison:
            raise ValueError(
                "max_tokens without max_docs would score each model on different text, since their tokenizers "
                "differ. Use max_docs, or set allow_token_cap_comparison=true"
            )
        return self

    @property
    def compares(self) -> bool:
        return len(self.models) + bool(self.base_model) > 1

    def text(self) -> EvaluationText:
        given = {inner: getattr(self, key) for key, inner in _CORPUS_KEYS.items() if getattr(self, key) is not None}
        keys = self.corpus.given() | given
        return validate(EvaluationText, keys | ({"hf_dataset": None} if keys.get("path") else {}))


class InspectSettings(EvaluationText, TokenizerChoice):
    trust_remote_code: bool = Field(False, description="Lets Transformers run code that comes with the tokenizer.")


def step_settings(step: str, model: type[S], config: str | None, overrides: list[str]) -> S:
    keys: Tree = {}
    if config:
        keys = read_yaml(STOCK / f"{step}.yaml" if config == "default" else Path(config).expanduser())
    given = parse_overrides(overrides, model)
    for tree in (keys, given):  # An override beats the file under either name of the key.
        if isinstance(corpus := tree.get("corpus"), dict) and "hf_config" in corpus:
            alias = corpus.pop("hf_config")
            corpus["hf_name"] = corpus.get("hf_name") or alias
    if config == "default" and lower_case(given.get("method")) == "trim":
        keys.pop("extension_size", None)  # Nemotron's budget is for growing a vocabulary.
    keys = outranked_corpora(keys, given, [lower_case(merged(keys, given).get("language")) or "hindi"])
    return validate(model, merged(keys, given), config if config and not overrides else "")


def resolved(settings: Settings, root: Path) -> Tree:
    """The settings as the step will see them, with what the project and the language's profile supply."""
    tree = settings.tree()
    if isinstance(settings, ExtendSettings | InitSettings):
        key = "model_id" if isinstance(settings, ExtendSettings) else "base_model"
        tree[key] = tree[key] or Project(root).base_model("add", {})
        language = load_language(settings.language or "hindi", root)
        if settings.language and not language.mixed:
            with suppress(UserError):  # Printing settings needs no corpus.
                tree["corpus"] = members_of(language, settings, None)[0].whole.tree()
    return tree
