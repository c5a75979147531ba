"""What comes from outside, and changes without us: the base models, and each language's profile."""

from typing import Any

import dagster as dg

from tokext_assets.config.languages import Language
from tokext_assets.defs.partitions import project_problems
from tokext_assets.defs.resources import ProjectResource, StoreResource
from tokext_assets.defs.steps import Context, NoConfig, step
from tokext_assets.pipeline.base_watch import named_bases
from tokext_assets.pipeline.inputs import Inputs, Reach
from tokext_assets.report.tables import fenced
from tokext_assets.utils.errors import UserError, redacted
from tokext_assets.utils.fingerprints import fingerprint
from tokext_assets.utils.yaml_files import dump_yaml

FILES_ARE_VALID = "project_files_are_valid"
BASES = {
    "base_tokenizer": "The tokenizer files of each base. A change redoes everything after the corpus.",
    "base_weights": "The weights and config of each base. A change redoes checkpoints, and judges trained ones again.",
}


def base_asset(project: ProjectResource, name: str) -> dg.SourceAsset:
    @dg.observable_source_asset(**project.asset(name, "inputs"), description=BASES[name])
    def observe(tokext_project: ProjectResource) -> dg.ObserveResult:
        opened = tokext_project.open()
        inputs, found = Inputs(opened.home, Reach.LOCAL), {}  # Observing downloads nothing.
        for base in named_bases(opened):
            try:
                found[base] = getattr(inputs, name)(base)
            except UserError:
                found[base] = "not on this machine"
        return dg.ObserveResult(metadata={"fingerprints": found}, data_version=dg.DataVersion(fingerprint(found)))

    return observe


def described(language: Language) -> tuple[dict[str, Any], str]:
    """Its metadata, and its data version."""
    shown = dg.MetadataValue.md(fenced(redacted(dump_yaml(profile := language.profile.given()))))
    return {"scripts": ", ".join(language.scripts), "profile": shown}, fingerprint(profile)


def language_asset(project: ProjectResource) -> dg.AssetsDefinition:
    about = "Every language file and recipe can be read, and every partition has one."
    check = dg.AssetCheckSpec(FILES_ARE_VALID, asset=project.key("language"), description=about)

    @dg.asset(**project.asset("language", "inputs"), partitions_def=project.by_language, check_specs=[check])
    def language(context: Context, config: NoConfig, tokext_store: StoreResource) -> dg.MaterializeResult:
        """The validated profile, from languages/."""
        with step(context, tokext_store):
            shown, version = described(tokext_store.project.open().language(context.partition_key))
        checks = [dg.AssetCheckResult(**_validity(context.instance, tokext_store.project))]
        return dg.MaterializeResult(metadata=shown, data_version=dg.DataVersion(version), check_results=checks)

    return language


@dg.op
def read_project_files(context: dg.OpExecutionContext, config: NoConfig, tokext_store: StoreResource) -> None:
    """Fails with each mistake in a language file or a recipe. A broken language has no partition to run a check in."""
    found = _validity(context.instance, tokext_store.project)
    context.log_event(dg.AssetCheckEvaluation(tokext_store.project.key("language"), **found))  # type: ignore[arg-type]
    with step(context, tokext_store):
        if not found["passed"]:
            raise UserError(found["description"])


def _validity(instance: dg.DagsterInstance, project: ProjectResource) -> dict[str, Any]:
    problems = redacted("\n\n".join(project_problems(instance, project)))
    return {"check_name": FILES_ARE_VALID, "passed": not problems, "description": problems or "No file has a mistake."}
