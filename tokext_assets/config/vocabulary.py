"""Settings of the tokenizer stage."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PositiveInt, field_validator, model_validator

from tokext_assets.config.languages import ScriptNames
from tokext_assets.config.scripts import script_characters
from tokext_assets.config.settings import Settings
from tokext_assets.config.sources import AnyCase, Normalizer, Source, lower_case
from tokext_assets.utils.errors import UserError, shortened

MAX_BUDGET = 1_000_000
AUTO_MAX = 64_000
"""The most that `extension_size: auto` picks."""
LOWER_BOUND_TOLERANCE = 0.05
"""`pretokenizer: auto` keeps the base's pattern if it forces at most this share more tokens than whole words do."""

Method = Annotated[Literal["add", "replace", "expand", "swap", "trim"], AnyCase]
BudgetRule = Literal["auto", "fastest", "trainable"]
Pretokenizer = Literal["auto", "keep", "words", "phrases"]


class VocabularySettings(Settings):
    """What decides the new tokens, for the `extend` command and for recipes alike."""

    method: Method = Field(description="How the new tokens join the vocabulary. A recipe may leave it to its name.")
    extension_size: int | BudgetRule = Field(
        30_000, description="The budget: how many tokens to learn. Unset: 0 under `trim`, `trainable` with minutes."
    )
    vocab_size: PositiveInt | None = Field(None, description="For `trim`: the size to end with, new tokens included.")
    protect: list[Source] = Field([], description="Texts whose tokens `swap` and `trim` keep: paths, or sources.")
    prune_untrained: bool = Field(
        True, description="`swap` and `trim` read the weights, and prune untrained embeddings first."
    )
    use_reserved: bool = Field(False, description="Special tokens and `swap` may take reserved ids; `trim` drops them.")
    tokens: str | list[str] | None = Field(None, description="Your own terms: a file with one on each line, or a list.")
    special_tokens: str | list[str | dict[str, str | None]] | dict[str, str | None] | None = Field(
        None, description="Your own control tokens: a list, a block of `token: description`, or a file."
    )
    whole_words: bool | None = Field(
        None, description="Learns only whole words, which save less but are learned sooner. Unset: as `aim` chooses."
    )
    min_documents: int = Field(3, ge=1, le=16, description="A learned token must occur in this many documents.")
    row_cost: float | None = Field(
        None, ge=0, le=1, description="For `fastest`: the relative slowdown per 1,000 embeddings. Unset: estimated."
    )
    runtime: Annotated[Literal["llama.cpp"], AnyCase] | None = Field(
        None,
        description="`llama.cpp` takes one of its patterns at any price. Unset: only where that costs about nothing.",
    )
    pretokenizer: Annotated[Pretokenizer, AnyCase] = Field(
        "auto", description="How text is split before merges are applied."
    )
    target_only: bool | None = Field(
        None, description="A new token must contain part of a letter of the language. Unset: true, except for ASCII."
    )
    script_normalizer: Normalizer | None = Field(
        None, description="The normaliser of training text. Unset: the language profile's."
    )
    remove_script: ScriptNames | None = Field(None, description="What `replace` prunes. Unset: the profile's script.")
    max_words: PositiveInt = Field(
        3_000_000, description="The most distinct words in memory. A long word counts once per 32 bytes."
    )
    corpus_fractions: list[Annotated[float, Field(gt=0, lt=1)]] = Field(
        [], description="Also learns from these shares of the corpus, for a curve against its size."
    )

    @model_validator(mode="before")
    @classmethod
    def _trim_learns_on_request(cls, data: Any) -> Any:
        trims = isinstance(data, dict) and lower_case(data.get("method")) == "trim"
        return {"extension_size": 0} | data if trims else data

    @field_validator("protect", mode="before")
    @classmethod
    def _paths_or_sources(cls, value: Any) -> Any:
        items = [] if value is None else value if isinstance(value, list) else [value]
        return [{"path": item} if isinstance(item, str) else item for item in items]

    @field_validator("extension_size", mode="before")
    @classmethod
    def _budget(cls, value: Any) -> Any:
        if isinstance(value, str):
            value = int(value) if value.isdecimal() else value.lower()
        if value not in get_args(BudgetRule) and not (type(value) is int and 0 <= value <= MAX_BUDGET):
            raise ValueError(
                f"must be auto, fastest, trainable, or a whole number from 0 to {MAX_BUDGET:,}, not {shortened(value)}"
            )
        return value

    @field_validator("remove_script")
    @classmethod
    def _known_scripts(cls, names: list[str] | None) -> list[str] | None:
        for name in names or ():
            script_characters(name)
        return names

    @property
    def vocab_method(self) -> str:
        """The key `method`, which elsewhere names a recipe or an initialiser."""
        return self.method

    @property
    def prunes(self) -> bool:
        """Whether it removes the tokens that the protected texts need least."""
        return self.vocab_method in ("swap", "trim")

    def unread_keys(self) -> list[str]:
        """Those that this method has no use for."""
        return (["vocab_size"] if self.vocab_method != "trim" else []) + (
            ["protect", "prune_untrained"] if not self.prunes else []
        )

    def unused_settings(self) -> list[str]:
        unread = [key for key in self.unread_keys() if key in self.changed()]
        return [f"method={self.vocab_method} does not use {' or '.join(unread)}."] if unread else []

    def require_sizes(self, base_size: int) -> None:
        if self.vocab_method == "trim" and not 0 < (self.vocab_size or 0) < base_size:
            raise UserError(
                f"trim needs a vocab_size under the base's {base_size:,}, such as vocab_size={base_size // 256 * 128}."
                + (" To keep the size, use swap." if self.vocab_size else "")
            )

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        if not (self.extension_size or self.tokens or self.special_tokens or self.vocab_method == "trim"):
            raise ValueError("extension_size: 0 learns nothing. Raise it, or give tokens or special_tokens")
        for source in self.protect:
            if not source.is_set:
                raise ValueError("an entry of protect names no text. Give a path, such as protect=[code/,notes.txt]")
        return self

    @model_validator(mode="after")
    def _words_can_be_looked_up(self) -> Self:
        if self.whole_words and self.vocab_method != "add":
            raise ValueError(f"whole_words does not work with method={self.vocab_method}. Use method=add")
        if self.whole_words and self.pretokenizer == "phrases":
            raise ValueError("whole_words learns no phrases. Unset it, or pretokenizer")
        return self

    @model_validator(mode="after")
    def _runtime_can_read_it(self) -> Self:
        if self.runtime and self.vocab_method == "expand":
            raise ValueError(
                "llama.cpp matches added tokens, which expand makes, in another order. Use method=add or replace"
            )
        return self
