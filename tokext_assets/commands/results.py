"""`compare` and `score`."""

import uuid
from collections.abc import Sequence
from pathlib import Path

from tokext_assets.config.project import Project
from tokext_assets.errors import UserError
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.graph.arm import Arm
from tokext_assets.graph.ensure import add_record, ensure, publish_results
from tokext_assets.graph.inputs import Inputs
from tokext_assets.graph.resolve import partition_spec, with_results
from tokext_assets.graph.state import States
from tokext_assets.report.comparison import Comparison
from tokext_assets.stages.bpb import BPB
from tokext_assets.stages.fertility import FERTILITY
from tokext_assets.stages.tokenizer import TOKENIZER
from tokext_assets.store.fingerprints import fingerprint


def compare(project: Project, language: str, methods: Sequence[str] = ()) -> Comparison:
    methods = [method.lower() for method in methods]
    language, states = with_results(project, language, methods), States(project)
    return states.comparison(language, [states.of(language, method) for method in methods] or None)


def score(project: Project, language: str, method: str, checkpoint: str, label: str | None) -> Comparison:
    """Scores a checkpoint that was pretrained from this arm's."""
    language, run_id = with_results(project, language, [method.lower()]), f"score-{uuid.uuid4()}"
    arm = Arm(partition_spec(project, language, method.lower()), Inputs(project.home))
    theirs = open_tokenizer(checkpoint).backend.get_vocab()
    folder = ensure(arm, [FERTILITY], run_id).step.folder(TOKENIZER)
    if not open_tokenizer(folder).backend.get_vocab().items() <= theirs.items():
        raise UserError(f"{checkpoint} does not have the tokenizer of {arm}. Name the arm that it came from.")
    step, weights = (
        arm.step(BPB),
        fingerprint(arm.inputs.base_weights(checkpoint), arm.inputs.base_tokenizer(checkpoint)),
    )
    fields = {
        "kind": "trained",
        "label": label or Path(checkpoint).name,
        "fingerprints": step.lineage | {"checkpoint": weights},
        "sets": BPB.sets(step, checkpoint, weights),
    }
    add_record(arm, BPB, run_id, fields)
    publish_results(arm)
    return compare(project, language)
