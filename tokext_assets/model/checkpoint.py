"""A checkpoint, opened once and passed on. PyTorch is imported only by the parts that need it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokext_assets.config.hardware import Hardware
from tokext_assets.tokenizer.bpe import Bpe
from tokext_assets.tokenizer.files import TokenizerFiles
from tokext_assets.tokenizer.opening import open_tokenizer
from tokext_assets.tokenizer.prior_extensions import PriorExtensions
from tokext_assets.utils import model_files
from tokext_assets.utils.files import read_optional_json

if TYPE_CHECKING:
    from tokext_assets.model.causal_lm import CausalLM
    from tokext_assets.model.layout import Layout


@dataclass(frozen=True)
class Checkpoint:
    """Each part is read, or downloaded, when it is first asked for."""

    name: str
    """A folder or a Hub id."""
    trust_remote_code: bool = False
    offline: bool = False

    @cached_property
    def folder(self) -> Path:
        return model_files.model_folder(self.name, self.offline)

    @cached_property
    def without_weights(self) -> Path:
        """The same folder, but of a Hub model only the tokenizer, configs and reports are sure to be there."""
        return model_files.tokenizer_folder(self.name, self.offline)

    @cached_property
    def tokenizer(self) -> TokenizerFiles:
        return open_tokenizer(self.name, self.trust_remote_code)

    @cached_property
    def bpe(self) -> Bpe:
        return Bpe(self.tokenizer)

    @cached_property
    def init_report(self) -> dict[str, Any]:
        """Empty unless tokext resized it."""
        return read_optional_json(self.without_weights / model_files.INIT_REPORT)

    @cached_property
    def adapt_report(self) -> dict[str, Any]:
        """Empty unless tokext trained it."""
        return read_optional_json(self.folder / model_files.ADAPT_REPORT)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """Empty unless tokext exported it."""
        return read_optional_json(self.without_weights / model_files.MANIFEST)

    @cached_property
    def prior(self) -> PriorExtensions:
        is_local = model_files.is_local(self.name)
        if Path(self.name).expanduser().is_file() or not (is_local or "/" in self.name):  # A tokenizer alone.
            return PriorExtensions()
        return PriorExtensions.of(self.name, self.init_report, self.manifest)

    @cached_property
    def config(self) -> Any:
        from tokext_assets.model.loading import read_config

        return read_config(self.folder, self.trust_remote_code)

    @cached_property
    def context_length(self) -> int | None:
        from tokext_assets.model.loading import context_length

        return context_length(self.config)

    @cached_property
    def layout(self) -> "Layout":
        from tokext_assets.model.layout import read_layout

        return read_layout(self.folder, self.trust_remote_code)

    @property
    def trained_start(self) -> list[str]:
        """The start of a text that tokext trained it with. It keeps that, whichever base it meets."""
        return self.adapt_report.get("text_start", [])

    def load(self, hardware: Hardware) -> "CausalLM":
        """Not kept, so that the caller decides when the weights leave memory."""
        from tokext_assets.model.causal_lm import CausalLM

        return CausalLM.load(self.folder, hardware, self.trust_remote_code)
