"""Settings of the tokenized corpus."""

from pydantic import Field

from tokext_assets.config.loading import Settings


class TokenizeSettings(Settings):
    enabled: bool = Field(False, description="Every run builds `tokenized_corpus`, as `--until tokenized` does.")
    whole_corpus: bool = Field(True, description="False tokenizes only the documents that `corpus.samples` kept.")
    add_bos: bool = Field(False, description="Starts each plain document with the BOS token.")
    reference_share: float = Field(0.25, ge=0, lt=1, description="The reference corpus's weight in the printed blend.")
