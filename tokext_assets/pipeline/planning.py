"""What a run would build, and whether its inputs are there, before it starts."""

from tokext_assets.errors import UserError
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.report.step_text import table
from tokext_assets.store.results import Results

STAGES = ("corpus", "tokenizer", "checkpoint", "bpb")


def check_inputs(arms: list[Arm], until: str) -> tuple[list[Arm], list[str]]:
    """The arms whose inputs can all be found, and what is wrong with the others. Downloads the base if need be."""
    ready, mistakes = [], []
    for arm in arms:
        try:
            _ = arm.scored_texts
            if until != "corpus":
                arm.lineage("fertility" if until == "tokenizer" else "bpb")
            ready.append(arm)
        except UserError as error:
            mistakes.append(str(error))
    return ready, mistakes


def is_built(arm: Arm, stage: str) -> bool:
    if stage == "corpus":
        return all(arm.store.folder(stage, arm.corpus_fingerprint(m)).is_dir() for m in [*arm.members, None])
    if stage == "tokenizer":
        return arm.store.folder(stage, arm.tokenizer_inputs[stage]).is_dir()
    try:
        # Asking the Hub for the weights' fingerprint would download them.
        cached = Arm(arm.project, arm.language.name, arm.method, arm.overrides, Inputs(arm.project.home, offline=True))
        lineage = cached.lineage("bpb")
    except UserError:
        return False
    if stage == "checkpoint":
        return arm.store.folder(stage, lineage[stage]).is_dir()
    latest = Results(arm.project.home).latest(arm.language.name, arm.method, "bpb")
    return latest is not None and latest["fingerprints"] == lineage


def plan_text(arms: list[Arm], until: str) -> str:
    stages = STAGES[: STAGES.index(until) + 1]
    rows = (
        [arm.language.name, arm.method, *("reuse" if is_built(arm, s) else "build" for s in stages)] for arm in arms
    )
    return table(rows, ["language", "method", *stages])
