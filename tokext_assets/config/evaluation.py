"""Settings of the fertility, bits-per-byte and ability stages."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from tokext_assets.config.embeddings import Hardware
from tokext_assets.config.extend import TokenizerChoice
from tokext_assets.config.loading import Settings, validate
from tokext_assets.config.sources import AnyCase, CommaSeparated, EvaluationText, Source

RECALL_PROBES = ("copy", "lookup")
_CORPUS_KEYS = {"data_file": "path", "hf_config": "hf_name"} | {
    key: key for key in ("text_field", "hf_dataset", "hf_split", "skip_docs")
}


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


class Windowing(Hardware):
    max_length: int = Field(2048, ge=2, description="Tokens in a window; never more than the model takes.")
    stride: PositiveInt | None = Field(None, description="Step of token windows. Unset: 512, or `max_length` if less.")
    windows: Annotated[Literal["auto", "text", "tokens"], AnyCase] = Field(
        "auto", description="`text` cuts at the same offsets for all models; `auto` does so when models are compared."
    )
    batch_tokens: PositiveInt = Field(2048, description="Tokens in a batch, padding included.")

    @model_validator(mode="after")
    def _stride_fits(self) -> Self:
        if self.stride is not None and self.stride > self.max_length:
            raise ValueError(f"stride ({self.stride}) must be from 1 to max_length ({self.max_length}). Lower stride")
        return self


class BpbSettings(Windowing):
    max_docs: int = Field(-1, description="Documents to score of each set; 0 or less is no cap.")
    max_bytes: int = Field(40_000, description="Stops after the document that reaches this; 0 or less is no cap.")


class AbilitySettings(Settings):
    texts: int = Field(12, ge=2, le=2000, description="Texts for each probe, of each evaluation set.")
    sentence_tokens: int = Field(64, ge=16, description="A sentence is cut to this many of the base's tokens.")
    prompts_per_task: PositiveInt = Field(4, le=2000, description="Prompts for each task, in each language.")
    reply_tokens: PositiveInt = Field(
        40, le=32_768, description="Tokens that a reply may use beyond the expected answer's length."
    )
    prompts: str | None = Field(None, description="A file of your own, with the columns `prompt` and `expected`.")
    lm_eval_tasks: Annotated[list[str], CommaSeparated] = Field([], description="Tasks of lm-evaluation-harness.")
    lm_eval_limit: PositiveInt | None = Field(None, description="Examples of each such task. Unset: all.")
    lm_eval_folder: str | None = Field(None, description="A folder of your own task files.")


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
