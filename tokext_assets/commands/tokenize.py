"""`tokenize`."""

from pathlib import Path
from typing import Any

from tokext_assets.commands.run import materialize
from tokext_assets.config.loading import Tree
from tokext_assets.config.project import Project
from tokext_assets.errors import UserError
from tokext_assets.formats.models import TOKENIZED_REPORT
from tokext_assets.graph.arm import Arm
from tokext_assets.graph.inputs import Inputs
from tokext_assets.graph.resolve import partition_spec, with_results
from tokext_assets.graph.state import States
from tokext_assets.handoff.destination import Destination
from tokext_assets.handoff.tokenized import export_tokenized
from tokext_assets.stages.fertility import FERTILITY
from tokext_assets.stages.tokenized import TOKENIZED
from tokext_assets.stages.tokenizer import TOKENIZER


def tokenize(project: Project, language: str, method: str, target: str | Path, overrides: Tree) -> dict[str, Any]:
    """Never learns another tokenizer: ids that do not fit the arm's checkpoint would ruin a training unnoticed."""
    if others := sorted(overrides.keys() - {"tokenize", "dask"}):
        raise UserError(f"tokenize takes only keys under `tokenize` and `dask`. Give {others[0]} to `tokext run`.")
    language = with_results(project, language, [method := method.lower()])
    (destination := Destination.of(target, project.home)).check(TOKENIZED_REPORT)
    spec = partition_spec(project, language, method, overrides)
    step = Arm(spec, Inputs(project.home)).step(TOKENIZED)
    state = States(project).of(language, method)
    if not (built := state.builds.get(FERTILITY)) or built.fingerprints[TOKENIZER.name] != step.lineage[TOKENIZER.name]:
        raise UserError(
            f"the tokenizer of {spec} is stale; changed since: {'; '.join(state.reasons) or 'its inputs'}. "
            f"Run `{state.command}` again."
        )
    materialize(project, spec, TOKENIZED)
    return export_tokenized(step, method, destination)
