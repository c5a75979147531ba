"""The stages of an arm, in order."""

from enum import StrEnum


class Stage(StrEnum):
    corpus = "corpus"
    tokenizer = "tokenizer"
    checkpoint = "checkpoint"
    bpb = "bpb"

    def and_earlier(self) -> list["Stage"]:
        return list(Stage)[: list(Stage).index(self) + 1]

    @property
    def arm_assets(self) -> list[str]:
        """The assets by language and method that a run materialises if it ends with this stage."""
        return [asset for stage in self.and_earlier() for asset in _ASSETS[stage]]


_ASSETS = {
    Stage.corpus: (),
    Stage.tokenizer: ("extended_tokenizer", "fertility_report"),
    Stage.checkpoint: ("resized_checkpoint",),
    Stage.bpb: ("bpb_report",),
}
