"""`tokext score`."""

import uuid
from pathlib import Path
from typing import Any

from tokext_assets.commands.compare import compare
from tokext_assets.config.project import Project
from tokext_assets.evaluation.comparison import Comparison
from tokext_assets.model.adapters import base_of_adapter, write_merged
from tokext_assets.model.checkpoint import Checkpoint
from tokext_assets.pipeline.arm import RESUME, Arm
from tokext_assets.pipeline.ensure import add_record, ensure, publish_results
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.pipeline.resolve import partition_spec, with_results
from tokext_assets.pipeline.stage import Report
from tokext_assets.pipeline.stages.abilities import ABILITIES
from tokext_assets.pipeline.stages.bpb import BPB
from tokext_assets.pipeline.stages.eval_sets import scored_texts
from tokext_assets.pipeline.stages.fertility import FERTILITY
from tokext_assets.pipeline.stages.tokenizer import TOKENIZER
from tokext_assets.utils import model_files
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.outputs import scratch_folder


def score(project: Project, language: str, recipe_name: str, checkpoint: str, label: str | None) -> Comparison:
    """Scores a checkpoint or adapter that was trained from this arm's or, as a control, from its base."""
    language = with_results(project, language, [recipe_name.lower()])
    arm = Arm(partition_spec(project, language, recipe_name.lower()), Inputs(project.home))
    folder, label = model_files.tokenizer_folder(checkpoint), label or Path(checkpoint).name
    if base_model := base_of_adapter(folder):
        with scratch_folder(project.home / RESUME / "merged") as merged:
            adapter = model_files.adapter_folder(checkpoint)
            write_merged(adapter, Checkpoint(base_model, arm.spec.recipe.trust_remote_code), merged)
            _score(arm, str(merged), checkpoint, label)
    else:
        _score(arm, checkpoint, checkpoint, label)
    return compare(project, language)


def _score(arm: Arm, checkpoint: str, given_as: str, label: str) -> None:
    run_id, model = f"score-{uuid.uuid4()}", arm.step(BPB).open(checkpoint)
    files, counting = model.tokenizer, ensure(arm, [FERTILITY], run_id).step
    theirs, own, base = (
        each.backend.get_vocab() for each in (files, TOKENIZER.opened(counting).files, counting.base.tokenizer)
    )
    if not (own.items() <= theirs.items() or base == theirs):
        raise UserError(f"{given_as} does not have the tokenizer of {arm}. Name the arm that it came from.")
    ABILITIES.check_ready_to_run(arm.step(ABILITIES))
    tokenizer = arm.inputs.base_tokenizer(checkpoint)
    weights = fingerprint(arm.inputs.base_weights(checkpoint), tokenizer)

    def record(report: Report, kind: str, fields: dict[str, Any]) -> None:
        named = {"kind": kind, "label": label}
        keys = arm.step(report).lineage | {"checkpoint": weights}
        add_record(arm, report, run_id, named | {"fingerprints": keys} | fields)
        publish_results(arm)

    scores = {"sets": BPB.sets(arm.step(BPB), model, weights)}
    scores["counted"], _ = FERTILITY.sets(counting, scored_texts(arm.step(BPB)), lambda: files, tokenizer, ())
    record(BPB, "trained", scores | {"earlier_languages": BPB.prior_languages(arm.step(BPB))})
    record(ABILITIES, "trained_abilities", ABILITIES.findings(arm.step(ABILITIES), model, weights))
