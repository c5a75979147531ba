"""Puts into words why two builds of one stage have different keys."""

from typing import Any

from tokext_assets.evaluation.results import Build, Lineage, Record
from tokext_assets.pipeline.registry import all_inputs, all_stages, reports
from tokext_assets.pipeline.stage import ArtifactStage, Stage
from tokext_assets.utils.trees import Tree, leaves


def changes_since(build: Build, stage: Stage, lineage: Lineage, settings: Tree) -> list[str]:
    """Empty when the keys are the same, even if a setting that changes nothing differs."""
    if build.fingerprints == lineage:
        return []
    # A stage by language has no settings or inputs of its own to blame, so it is named itself.
    labels = {
        name: f"the {name.replace('_', ' ')}"
        for each in all_stages()
        if isinstance(each, ArtifactStage) and not each.by_recipe
        for name in each.key_names()
    } | {each.name: each.label for each in all_inputs()}
    inputs = [
        *dict.fromkeys(
            label for name, label in labels.items() if label and build.fingerprints.get(name) != lineage.get(name)
        )
    ]
    read_by_any, read = (
        {k for each in stages for k in each.reads} for stages in (all_stages(), stage.with_ancestors())
    )
    was, now, changed = dict(leaves(build.settings)), dict(leaves(settings)), []
    if not build.tokext_version:  # Its keys cannot tell which input differs, and its dtype was unset for float32.
        inputs = ["tokext was upgraded"]
        was = {key: value for key, value in was.items() if value or not key.endswith(".dtype")}
    for key in (key for key in now if key in was and was[key] != now[key]):
        # A key that no stage reads, such as a corpus's path, counts only through the input that it names.
        if (block := key.partition(".")[0]) in read or (inputs and block not in read_by_any):
            changed.append(f"{key} ({_brief(was[key])} -> {_brief(now[key])})")
    if build.kind != stage.name:
        return inputs + changed or ["the checkpoint"]
    return inputs + changed or [
        "tokext's own code" if now.keys() <= was.keys() else "tokext's own code, or a new setting"
    ]


def _brief(value: Any) -> Any:
    """A list of sources is shown by their names."""
    if isinstance(value, list) and all(isinstance(item, dict) and "path" in item for item in value):
        return [item["path"] or item.get("hf_dataset") for item in value]
    return value


def timeline(records: list[Record]) -> list[dict[str, Any]]:
    """The figures of one arm's verdict over time, with what changed between two results of a kind."""
    rows, by_kind = (
        [],
        {kind: report for report in reports() if report.metric.in_verdict for kind in report.metric.kinds},
    )
    previous: dict[str, Record] = {}
    for record in (record for record in records if record.kind in by_kind):
        report, before = by_kind[record.kind], previous.get(record.kind)
        rows.append(
            {
                "created_at": record.time,
                **{key: getattr(record, key) for key in ("kind", "label", "run_id", "result_id")},
                "figures": {s.eval_set: getattr(s.arm, report.metric.headline.name) for s in record.sets},
                "changed": changes_since(before, report, record.fingerprints, record.settings) if before else [],
            }
        )
        previous[record.kind] = record
    return rows
