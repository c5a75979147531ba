"""Settings of the GGUF stage and of the serving report."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveInt, StringConstraints, ValidationInfo, field_validator, model_validator

from tokext_assets.config.hardware import Hardware
from tokext_assets.config.settings import Settings
from tokext_assets.config.sources import AnyCase
from tokext_assets.utils.errors import UserError

KEY_VARIABLE = "TOKEXT_SERVER_KEY"
Url = Annotated[str, StringConstraints(pattern=r"^https?://[^\s/?#]+[^\s?#]*$")]


class GgufSettings(Settings):
    enabled: bool = Field(False, description="Every run builds `gguf_model`, as `--until gguf` does.")
    quantize: Annotated[str, StringConstraints(to_upper=True, pattern=r"^[A-Za-z]\w*$")] | None = Field(
        None, description="A type of `llama-quantize`, such as `Q8_0` or `F32`. Unset: the checkpoint's own precision."
    )
    stage: Annotated[Literal["resized"], AnyCase] | None = Field(
        None, description="`resized` converts and times the untrained checkpoint of a trained arm, as `--stage` does."
    )


class ServingSettings(Hardware):
    enabled: bool = Field(False, description="Every run makes `serving_report`, as `--until serving` does.")
    engine: Annotated[Literal["auto", "llama.cpp", "transformers"], AnyCase] = Field(
        "auto", description="What is timed. `auto` is llama.cpp, where that is installed and can read the arm."
    )
    texts: int = Field(12, ge=2, le=1000, description="Passages to read and to continue, in each language.")
    prompt_tokens: int = Field(
        512, ge=16, le=131_072, description="Tokens per passage, for the model that needs more of them."
    )
    written_tokens: int = Field(64, ge=4, le=8192, description="Tokens that each model writes after a passage's start.")
    threads: PositiveInt | None = Field(None, description="Threads for llama.cpp. Unset: one per core.")
    label: str | None = Field(None, description="Free text, such as the machine's name. Change it to time again.")
    url: Url | None = Field(None, description="An OpenAI-compatible server that serves the arm. It is timed instead.")
    served_name: str | None = Field(None, description="The arm's name there. Unset: the only one that it lists.")
    base_url: Url | None = Field(None, description="The server that has the base. Unset: the same one.")
    base_served_name: str | None = Field(None, description="The base's name there. Unset: the only one that it lists.")

    @field_validator("url", "base_url", mode="before")
    @classmethod
    def _holds_no_password(cls, address: Any, field: ValidationInfo) -> Any:
        if isinstance(address, str) and ("@" in address or "?" in address):
            raise UserError(
                f"serving.{field.field_name} holds a password or a query, which would be stored with the settings. "
                f"Give the plain address. Put a key in {KEY_VARIABLE}, or a password in ~/.netrc."
            )
        return address

    @model_validator(mode="after")
    def _both_are_served(self) -> Self:
        if not self.url and (self.served_name or self.base_url or self.base_served_name):
            raise ValueError("a server is described, but the arm's has no address. Set url")
        if self.url and (self.base_url or self.url, self.base_served_name) == (self.url, self.served_name):
            raise ValueError("the arm is timed against its base, so serve that too. Set base_url or base_served_name")
        return self

    @property
    def runs_the_base(self) -> bool:
        return not self.url
