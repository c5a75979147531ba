"""What each format of an export is given, and what it must provide."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tokext_assets.evaluation.results import Record
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.export.choice import Choice
from tokext_assets.pipeline.export.destination import Destination
from tokext_assets.pipeline.state import ArmState
from tokext_assets.pipeline.store.artifacts import ArtifactStore
from tokext_assets.pipeline.store.checksums import copy_out, damage_shown_by, recorded_files
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import (
    checksums_of,
    file_names,
)


def damaged(state: ArmState, damage: str) -> UserError:
    return UserError(
        f"the checkpoint of {state.language}/{state.recipe_name} is damaged: {damage}. "
        f"`{state.command}` builds it again."
    )


@dataclass(frozen=True)
class ExportRequest:
    store: ArtifactStore
    choice: Choice
    checkpoint: Checkpoint
    record: Record
    """The latest of its BPB or, failing that, of its fertility."""
    destination: Destination
    tensor_parallel: int
    quantize: str | None

    def require_intact(self, artifact: Path, sums: dict[str, str] | None = None) -> None:
        """`sums` are those of its copies. Without them, it is read."""
        if damage := damage_shown_by(sums or checksums_of(artifact), artifact, self.destination.folder):
            raise damaged(self.choice.state, damage)

    def copy(self, artifact: Path, folder: Path) -> dict[str, str]:
        """Returns the copies' checksums."""
        names = recorded_files(artifact) or file_names(artifact)
        wanted = [name for name in names if not name.startswith(f"{model_files.ADAPTER_FOLDER}/")]
        self.require_intact(artifact, sums := copy_out(artifact, wanted, folder, "the export"))
        return sums


@dataclass(frozen=True)
class ExportFormat:
    write: Callable[[ExportRequest, Path], dict[str, str]]
    """Fills a folder, and returns the checksums of what it wrote."""
    next_steps: Callable[[ExportRequest, Path], dict[str, str | None]]
    """The lines that use the export, if it lies in that folder."""
    is_for_transformers: bool = True
