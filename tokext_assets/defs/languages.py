"""Assets by language: its profile, and its corpus."""

import json
from contextlib import suppress
from typing import Any

import dagster as dg

from tokext_assets.config.loading import Tree, dump_yaml
from tokext_assets.config.project import Project
from tokext_assets.corpus.build import Corpus
from tokext_assets.defs import metadata
from tokext_assets.defs.partitions import by_language
from tokext_assets.defs.steps import step
from tokext_assets.defs.submission import OVERRIDES_TAG
from tokext_assets.errors import UserError, redacted
from tokext_assets.pipeline import build
from tokext_assets.pipeline.arm import Arm
from tokext_assets.store.fingerprints import fingerprint
from tokext_assets.store.overrides import OverrideStore


@dg.asset(partitions_def=by_language, group_name="inputs", kinds={"yaml"})
def language(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """The validated profile, from languages/."""
    project = Project.here()
    with step(context):
        found = project.language(context.partition_key)
        if submitted := context.run.tags.get(OVERRIDES_TAG):
            _remember(project, found.name, **json.loads(submitted))
    profile = found.profile.model_dump(mode="json", exclude_unset=True)
    shown: dict[str, Any] = {
        "scripts": ", ".join(found.scripts),
        "profile": metadata.verbatim(redacted(dump_yaml(profile))),
    }
    return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(fingerprint(profile)))


def _remember(project: Project, name: str, methods: list[str], overrides: Tree) -> None:
    if overrides:  # A mistyped path leaves the partitions as they were.
        _ = _first_sound_arm(project, name, methods, overrides).scored_texts
    OverrideStore(project.home).remember(name, methods, overrides)


def _first_sound_arm(project: Project, name: str, methods: list[str], overrides: Tree | None = None) -> Arm:
    """A recipe that is broken or gone must not stop the corpus that the others need."""
    for method in methods:
        with suppress(UserError):
            return Arm(project, name, method, overrides)
    return Arm(project, name, "add", overrides)


@dg.asset(partitions_def=by_language, deps=[language], group_name="inputs", kinds={"parquet"})
def corpus(context: dg.AssetExecutionContext) -> dg.MaterializeResult:
    """Cleaned training text and raw held-out text, disjoint by content; likewise of the reference language."""
    project, name = Project.here(), context.partition_key
    with step(context):
        # A recipe that names other text builds its own corpus when its tokenizer needs it.
        arm = _first_sound_arm(project, name, OverrideStore(project.home).read(name).last_run)
        built = {member.language.name: build.corpus(arm, member) for member in arm.members}
        reports = {member: Corpus(artifact.folder).report for member, artifact in built.items()}
        reference = build.text_of(arm, None).report
    counts = {key: sum(r[key] for r in reports.values()) for key in ("train_docs", "heldout_docs", "train_chars")}
    shown = counts | {
        "dropped_docs": sum(sum(report["dropped"].values()) for report in reports.values()),
        "warnings": " ".join(warning for report in reports.values() for warning in report["warnings"]) or "none",
        "reports": reports | {"reference": reference},
        "path": dg.MetadataValue.path(next(iter(built.values())).folder),
        "reused": all(artifact.reused for artifact in built.values()),
    }
    return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(arm.corpora_fingerprint))
