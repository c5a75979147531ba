"""`compare` and `score`."""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokext_assets.config.loading import unknown
from tokext_assets.config.project import Project
from tokext_assets.errors import UserError
from tokext_assets.files import scratch_folder
from tokext_assets.formats import models
from tokext_assets.formats.adapters import base_of_adapter
from tokext_assets.formats.opening import open_tokenizer
from tokext_assets.graph.arm import RESUME, Arm
from tokext_assets.graph.ensure import add_record, ensure, publish_results
from tokext_assets.graph.inputs import Inputs
from tokext_assets.graph.resolve import partition_spec, with_results
from tokext_assets.graph.stage import Report
from tokext_assets.graph.state import States
from tokext_assets.handoff.adapter import write_merged
from tokext_assets.report.comparison import Comparison, Judgement
from tokext_assets.stages.abilities import ABILITIES
from tokext_assets.stages.bpb import BPB
from tokext_assets.stages.fertility import FERTILITY
from tokext_assets.stages.texts import scored_texts
from tokext_assets.stages.tokenizer import TOKENIZER
from tokext_assets.store.fingerprints import fingerprint


def compare(project: Project, language: str, methods: Sequence[str] = ()) -> Comparison:
    methods = [method.lower() for method in methods]
    language, states = with_results(project, language, methods), States(project)
    return states.comparison(language, [states.of(language, method) for method in methods] or None)


def labelled(comparison: Comparison, label: str) -> Sequence[Judgement]:
    scored = [each for arm in comparison.arms for each in arm.scored_checkpoints]
    if not (found := [each for each in scored if each.label == label]):
        raise UserError(f"--label: {unknown('label', label, [e.label for e in scored])}. `tokext score` gives them.")
    return found


def score(project: Project, language: str, method: str, checkpoint: str, label: str | None) -> Comparison:
    """Scores a checkpoint or adapter that was trained from this arm's or, as a control, from its base."""
    language = with_results(project, language, [method.lower()])
    arm = Arm(partition_spec(project, language, method.lower()), Inputs(project.home))
    folder, label = models.tokenizer_folder(checkpoint), label or Path(checkpoint).name
    if base_model := base_of_adapter(folder):
        with scratch_folder(project.home / RESUME / "merged") as merged:
            adapter = models.adapter_folder(checkpoint)
            write_merged(adapter, base_model, merged, arm.spec.recipe.trust_remote_code)
            _score(arm, str(merged), checkpoint, label)
    else:
        _score(arm, checkpoint, checkpoint, label)
    return compare(project, language)


def _score(arm: Arm, checkpoint: str, given_as: str, label: str) -> None:
    trust, run_id = arm.spec.recipe.trust_remote_code, f"score-{uuid.uuid4()}"
    files = open_tokenizer(checkpoint, trust)
    counting = ensure(arm, [FERTILITY], run_id).step
    theirs, own, base = (
        each.backend.get_vocab()
        for each in (files, open_tokenizer(counting.folder(TOKENIZER)), open_tokenizer(arm.spec.base_model, trust))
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

    scores = {"sets": BPB.sets(arm.step(BPB), checkpoint, weights)}
    scores["counted"], _ = FERTILITY.sets(counting, scored_texts(arm.step(BPB)), lambda: files, tokenizer, ())
    record(BPB, "trained", scores | {"earlier_languages": BPB.earlier_languages(arm.step(BPB))})
    record(ABILITIES, "trained_abilities", ABILITIES.findings(arm.step(ABILITIES), checkpoint, weights))
