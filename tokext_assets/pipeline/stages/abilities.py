"""The ability report. Like BPB, the base is measured once for all the arms of a language."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokext_assets.config.recipe import Recipe
from tokext_assets.corpus.prompts import read_tests
from tokext_assets.evaluation.abilities import harness
from tokext_assets.evaluation.readiness import AbilityMetric
from tokext_assets.evaluation.results import AbilityRecord, Lineage, Record, base_key
from tokext_assets.pipeline.arm import Step
from tokext_assets.pipeline.stage import ArtifactStage, Input, Report, Stage
from tokext_assets.pipeline.stages.bpb import BPB
from tokext_assets.pipeline.stages.checkpoint import CHECKPOINT
from tokext_assets.pipeline.stages.eval_sets import SCORED_SETS
from tokext_assets.pipeline.stages.judging import address_of, judged, of_checkpoint
from tokext_assets.pipeline.stages.tokenizer import own_tokens
from tokext_assets.report import abilities
from tokext_assets.report.rendering import as_markdown
from tokext_assets.report.ui import Markdown
from tokext_assets.utils.errors import UserError


def _own_tests(step: Step) -> str | None:
    settings, files = step.settings.abilities, []
    if settings.prompts:
        if not (path := Path(settings.prompts)).is_file():
            raise UserError(f"abilities.prompts: {path} is not a file. Check the path.")
        files.append(path)
    if settings.lm_eval_folder:
        if not (folder := Path(settings.lm_eval_folder)).is_dir():
            raise UserError(f"abilities.lm_eval_folder: {folder} is not a folder. Check the path.")
        files += sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return step.inputs.files(repr(files), files) if files else None


OWN_TESTS = Input("own_tests", "your prompts or lm-eval's task files", _own_tests)


class AbilityReport(Report):
    """Whether the model can still read, copy and answer, beside its base: what readiness is judged on."""

    asset = "ability_report"
    scored: ArtifactStage = CHECKPOINT
    version = 3
    needs: Sequence[Stage | Input] = (CHECKPOINT, SCORED_SETS, OWN_TESTS)
    after: Sequence[Stage] = (BPB,)  # Readiness reads the two together.
    reads: Sequence[str] = ("abilities", "bpb", "thresholds")
    hardware = "bpb"
    kinds = frozenset({"pytorch"})
    metric = AbilityMetric()

    def ignored(self, settings: Recipe) -> set[str]:
        """Thresholds only say when sampling may stop. The intervals hold under any others."""
        of_bpb = {f"bpb.{key}" for key in vars(settings.bpb)} - {"bpb.dtype"}
        return of_bpb | {"abilities.prompts", "abilities.lm_eval_folder", "thresholds"}

    def own_keys(self, step: Step, needs: Lineage) -> Lineage:
        protocol = ABILITIES.key(self.counted_settings(step), needs.get(OWN_TESTS.name), own_tokens(step).terms)
        return {"base": base_key(step.of(CHECKPOINT).lineage), "ability_protocol": protocol}

    def check_ready_to_run(self, step: Step) -> None:
        if step.settings.abilities.prompts:
            from tokext_assets.evaluation.abilities.own_tests import own_prompts

            own_prompts(read_tests(Path(step.settings.abilities.prompts)), step.base.tokenizer, sys.maxsize)
        if step.settings.abilities.lm_eval_tasks:
            harness.task_manager(step.settings.abilities)

    def is_measured(self, step: Step) -> bool:
        return step.store.has(address_of(step, step.lineage["base"], step.lineage[self.scored.name]))

    def measure(self, step: Step) -> dict[str, Any]:
        arm = of_checkpoint(step.open(step.folder(self.scored)), step.lineage[self.scored.name])
        return judged(step, of_checkpoint(step.base, step.lineage["base"]), arm, is_trained=self.scored.trains)

    def describe_record(self, record: Record) -> dict[str, Any]:
        assert isinstance(record, AbilityRecord)
        first = dict(record.sets[0].arm) if record.sets else {}
        named = [(record.method, record)]
        return {
            figure.name: first[figure.name] for figure in self.metric.figures if first.get(figure.name) is not None
        } | {
            "abilities": Markdown(as_markdown([abilities.section(named)])),
            "replies": Markdown(as_markdown([abilities.replies_section(named)])),
            "result_id": record.result_id,
        }


ABILITIES = AbilityReport()
