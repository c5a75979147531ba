"""`tokext tokenize`."""

from pathlib import Path
from typing import Any

from tokext_assets.commands.run import materialize
from tokext_assets.config.project import Project
from tokext_assets.megatron.hand_off import blend_weights, data_flags
from tokext_assets.pipeline.arm import Arm, Step
from tokext_assets.pipeline.export.destination import Destination
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.resolve import partition_spec, with_results
from tokext_assets.pipeline.stages.adapted import ADAPTED
from tokext_assets.pipeline.stages.fertility import FERTILITY
from tokext_assets.pipeline.stages.tokenized import TOKENIZED, reference_splits, train_split
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.pipeline.state import States
from tokext_assets.pipeline.store.checksums import copy_out, damage_shown_by, recorded_files
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.files import folder_listing, read_json, sha256_of, write_json
from tokext_assets.utils.model_files import TOKENIZED_REPORT
from tokext_assets.utils.notices import warn
from tokext_assets.utils.trees import Tree
from tokext_assets.utils.version import __version__


def tokenize(project: Project, language: str, recipe_name: str, target: str | Path, overrides: Tree) -> dict[str, Any]:
    """Never learns another tokenizer: ids that do not fit the arm's checkpoint would ruin a training unnoticed."""
    if others := sorted(overrides.keys() - {"tokenize", "dask"}):
        raise UserError(f"tokenize takes only keys under `tokenize` and `dask`. Give {others[0]} to `tokext run`.")
    language = with_results(project, language, [recipe_name := recipe_name.lower()])
    (destination := Destination.of(target, project.home)).check(TOKENIZED_REPORT)
    spec = partition_spec(project, language, recipe_name, overrides)
    step = Arm(spec, Inputs(project.home)).step(TOKENIZED)
    state = States(project).of(language, recipe_name)
    if not (built := state.builds.get(FERTILITY)) or built.fingerprints[TOKENIZER.name] != step.lineage[TOKENIZER.name]:
        raise UserError(
            f"the tokenizer of {spec} is stale; changed since: {'; '.join(state.reasons) or 'its inputs'}. "
            f"Run `{state.command}` again."
        )
    trained = step.of(ADAPTED).lineage if ADAPTED in state.builds else {}
    if step.lineage[TOKENIZER.name] != trained.get(TOKENIZER.name, step.lineage[TOKENIZER.name]):
        raise UserError(
            f"the trained checkpoint of {spec} pins an earlier tokenizer than the arm has now, so the ids might not "
            "fit its export. Run and tokenize an arm that is not trained, under another name in `recipes`."
        )
    materialize(project, spec, TOKENIZED)
    return _copy_out(step, recipe_name, destination)


def _copy_out(step: Step, recipe_name: str, destination: Destination) -> dict[str, Any]:
    """Returns the report, whose `next_steps` name the folder by its full path."""
    source = step.folder(TOKENIZED)
    report = read_json(source / TOKENIZED_REPORT)
    for warning in report["warnings"]:
        warn(warning)
    names = sorted((recorded_files(source) or {}).keys() - {TOKENIZED_REPORT})
    languages = {train_split(step, member): member.weight for member in step.members}
    weights = blend_weights(languages, reference_splits(step), report["splits"], step.settings.tokenize.reference_share)

    def flags(place: Destination) -> dict[str, str]:
        return data_flags(place.folder, place.address, weights, step.lineage[TOKENIZED.name])

    if destination.address and not destination.address.startswith("s3://"):
        warn(f"Megatron cannot read {destination.address}. Download it first: the flags name a local folder.")
    with destination.staged(TOKENIZED_REPORT) as folder:
        if damage := damage_shown_by(sums := copy_out(source, names, folder, "the data"), source, destination.folder):
            raise UserError(f"the tokenized corpus is damaged: {damage}. Run this again, to build it anew.")
        report |= {
            "tokext_version": __version__,
            "language": step.language.name,
            "method": recipe_name,
            "tokenizer_sha256": sha256_of(step.folder(TOKENIZER) / "tokenizer.json"),
            "lineage": step.lineage,
            "weights": weights,
            "sha256": sums,
            "files": folder_listing(folder),
        }
        write_json(folder / TOKENIZED_REPORT, report | {"next_steps": flags(destination.relative), "warnings": []})
    return report | {"next_steps": flags(destination)}
