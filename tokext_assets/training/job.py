"""One training run, as every process that takes part in it reads it from a file."""

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from tokext_assets.config.adaptation import AdaptSettings
from tokext_assets.config.project import Thresholds
from tokext_assets.embeddings.plan import Plan, make_plan, read_descriptions, read_remap
from tokext_assets.files import read_json
from tokext_assets.formats.bpe import Bpe
from tokext_assets.formats.models import INIT_REPORT
from tokext_assets.formats.opening import open_tokenizer


class Job(BaseModel):
    model_config = ConfigDict(frozen=True)

    settings: AdaptSettings
    thresholds: Thresholds
    base: Path
    tokenizer: Path
    resized: Path
    work: Path
    """Holds all that a later run needs to go on after a kill."""
    unspaced: bool
    text_start: list[str]
    trust_remote_code: bool
    control_steps: int | None = None
    """Makes it a control: the base, with no new rows, reads the text of this many of the arm's steps."""

    @property
    def is_control(self) -> bool:
        return self.control_steps is not None

    def plan(self) -> Plan:
        report = read_json(self.resized / INIT_REPORT)
        base, extended = (Bpe(open_tokenizer(folder, self.trust_remote_code)) for folder in (self.base, self.resized))
        plan = make_plan(base, extended, read_remap(self.tokenizer, arm := report["arm"]), report["base_rows"], 1, arm)
        return replace(plan, descriptions=read_descriptions(self.tokenizer)).starting_with(self.text_start)
