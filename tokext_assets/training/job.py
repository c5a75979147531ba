"""One training run, as every process that takes part in it reads it from a file."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pydantic import TypeAdapter

from tokext_assets.checkpoint.plan import ResizePlan, make_plan
from tokext_assets.config.recipe import Thresholds
from tokext_assets.config.training import AdaptSettings
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.tokenizer.extended import ExtendedTokenizer


@dataclass(frozen=True)
class TrainingJob:
    settings: AdaptSettings
    thresholds: Thresholds
    base: Checkpoint
    tokenizer: ExtendedTokenizer
    resized: Checkpoint
    work: Path
    """Holds all that a later run needs to go on after a kill."""
    text_start: list[str]
    languages: list[str]
    """As a prompt names them."""
    control_steps: int | None = None
    """Makes it a control: the base, with no new embeddings, reads the text of this many of the arm's steps."""
    expected_tokens: int | None = None
    """Where the clock will end it before `most_tokens`."""

    @property
    def is_control(self) -> bool:
        return self.control_steps is not None

    @property
    def most_tokens(self) -> int:
        return self.settings.budget(len(self.plan.new_ids))

    @property
    def planned_tokens(self) -> int:
        return self.expected_tokens or self.most_tokens

    @cached_property
    def plan(self) -> ResizePlan:
        vocab_method, base_rows = (self.resized.init_report[key] for key in ("arm", "base_rows"))
        plan = make_plan(
            self.base.bpe, self.resized.bpe, self.tokenizer.remap(vocab_method), base_rows, 1, vocab_method
        )
        return replace(plan, descriptions=self.tokenizer.descriptions).starting_with(self.text_start)

    def as_json(self) -> bytes:
        """With the base as a folder, since a Hub id may name another commit by the time that it is read."""
        pinned = replace(self, base=replace(self.base, name=str(self.base.folder)))
        return TypeAdapter(TrainingJob).dump_json(pinned)

    @staticmethod
    def from_json(data: bytes) -> "TrainingJob":
        return TypeAdapter(TrainingJob).validate_json(data)
