"""Which of an arm's checkpoints an export takes."""

from contextlib import suppress

from tokext_assets.config.loading import unknown
from tokext_assets.errors import UserError
from tokext_assets.graph.stage import ArtifactStage
from tokext_assets.graph.state import ArmState
from tokext_assets.stages.adapted import ADAPTED
from tokext_assets.stages.adapted_reports import ADAPTED_BPB
from tokext_assets.stages.bpb import BPB
from tokext_assets.stages.checkpoint import CHECKPOINT
from tokext_assets.store.records import Lineage

STAGES = {"resized": BPB, "adapted": ADAPTED_BPB}
"""Each with the report that scores it."""


def chosen_checkpoint(state: ArmState, name: str | None) -> tuple[ArtifactStage, Lineage]:
    """The one that was scored; failing that, today's; and failing that, the last one built."""
    name = name.lower() if name else "adapted" if ADAPTED in state.optional_stages else "resized"
    if name not in STAGES:
        raise UserError(f"{unknown('stage', name, STAGES)}.")
    report, stage = STAGES[name], STAGES[name].scored
    if stage is not CHECKPOINT and stage not in state.optional_stages:
        raise UserError(f"{state.language}/{state.method} is not trained. Run it with adapt.tokens=auto.")
    if report in state.builds:
        return stage, state.builds[report].fingerprints
    if state.arm and not state.stale:
        with suppress(UserError):  # The base's weights were never fetched.
            return stage, state.arm.step(stage).lineage
    built, scored = state.builds.get(stage), state.records.get("fertility")
    belongs = built and scored and scored.fingerprints["tokenizer"] in built.fingerprints.values()
    return stage, built.fingerprints if built and belongs else {}
