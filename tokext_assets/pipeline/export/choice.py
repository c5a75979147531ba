"""Which of an arm's checkpoints an export takes. A trained one is never passed over unless the user says so."""

from contextlib import suppress
from dataclasses import dataclass

from tokext_assets.evaluation.results import Lineage
from tokext_assets.pipeline.registry import all_stages, stages_until
from tokext_assets.pipeline.stage import ArtifactStage
from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.pipeline.stages.adapted_reports import ADAPTED_ABILITIES, ADAPTED_BPB
from tokext_assets.pipeline.stages.bpb import BPB
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.state import ArmState, States
from tokext_assets.pipeline.store.artifacts import Address, ArtifactStore
from tokext_assets.utils.errors import UserError, unknown

STAGES = ("resized", "adapted")


@dataclass(frozen=True)
class Choice:
    stage: ArtifactStage
    lineage: Lineage
    state: ArmState
    """With the results that go with this checkpoint."""
    stale: list[str]


def chosen_checkpoint(states: States, language: str, recipe_name: str, name: str | None) -> Choice:
    if name and (name := name.lower()) not in STAGES:
        raise UserError(f"{unknown('stage', name, STAGES)}.")
    state, store = states.of(language, recipe_name), ArtifactStore(states.project.home)
    if name != "resized" and (lineage := _trained(state, store)):
        state = states.around(language, recipe_name, lineage)
        return Choice(ADAPTED, lineage, state, _changes_of_trained(state))
    stale = state.reasons_of(stage for stage in state.stale if not stage.is_optional)
    if name != "resized" and state.arm and ADAPTED.is_wanted(state.arm.spec.recipe):
        return Choice(ADAPTED, {}, state, stale)
    if name == "adapted":
        raise UserError(f"{language}/{recipe_name} is not trained. Run it with adapt.tokens=auto.")
    return Choice(CHECKPOINT, _resized(state, stale), state, stale)


def _changes_of_trained(state: ArmState) -> list[str]:
    """Once it is judged on today's base and tests, it no longer matters that its start is out of date."""
    judging = [stage for stage in all_stages() if ADAPTED in (stage, *stage.needs)]
    is_judged = {ADAPTED, ADAPTED_BPB, ADAPTED_ABILITIES} <= state.builds.keys() and not state.reasons_of(judging)
    # A base of another name may be another model altogether, which the user expects in the export.
    named = [state.builds[ADAPTED].base_model, state.arm.spec.base_model] if is_judged and state.arm else []
    start = [] if len({name.partition("@")[0] for name in named}) == 1 else stages_until(None)
    return state.reasons_of([*start, *judging])


def _trained(state: ArmState, store: ArtifactStore) -> Lineage | None:
    """Today's; failing that, the last one that was built or scored, whatever has changed since."""
    builds = state.superseded | state.builds
    lineages = [builds[stage].fingerprints for stage in (ADAPTED, ADAPTED_BPB) if stage in builds]
    with suppress(UserError):  # Today's inputs may be gone.
        lineages = [state.arm.step(ADAPTED).lineage, *lineages] if state.arm else lineages
    return next((keys for keys in lineages if store.folder(Address(ADAPTED.name, keys[ADAPTED.name])).is_dir()), None)


def _resized(state: ArmState, stale: list[str]) -> Lineage:
    """The one that was scored; failing that, today's; and failing that, the last one built."""
    if BPB in state.builds:
        return state.builds[BPB].fingerprints
    if state.arm and not stale:
        with suppress(UserError):  # The base's weights were never fetched.
            return state.arm.step(CHECKPOINT).lineage
    built, scored = state.builds.get(CHECKPOINT), state.records.get("fertility")
    belongs = built and scored and scored.fingerprints["tokenizer"] in built.fingerprints.values()
    return built.fingerprints if built and belongs else {}
