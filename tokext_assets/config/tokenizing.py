"""Settings of the tokenized corpus."""

from pydantic import Field

from tokext_assets.config.settings import Settings


class TokenizeSettings(Settings):
    enabled: bool = Field(False, description="Every run builds `tokenized_corpus`, as `--until tokenized` does.")
    whole_corpus: bool = Field(True, description="False tokenizes only the documents that `corpus.samples` kept.")
    add_bos: bool | None = Field(
        None, description="Starts each plain document with the BOS token. Unset: as the tokenizer starts a text."
    )
    reference_share: float | None = Field(
        None, ge=0, lt=1, description="The reference corpus's weight in the blend. Unset: 0.25, within 4 epochs of it."
    )
