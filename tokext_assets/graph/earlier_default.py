"""Recipes used to default to `calibrated`. An arm that was built so keeps it, and with it its results."""

from dataclasses import replace

from tokext_assets.config.project import DEFAULT_ENGINE, PROJECT_FILE, Project, stacked
from tokext_assets.config.spec import Spec
from tokext_assets.store.results import Results

EARLIER_ENGINE = "calibrated"


def with_earlier_default(project: Project, spec: Spec) -> Spec:
    if project.names_engine(spec.method, spec.overrides) or not _was_built_with_it(Results(project.home), spec):
        return spec
    recipe = project.recipe(spec.method, stacked([spec.overrides, {"init": {"method": EARLIER_ENGINE}}]))
    return replace(spec, recipe=recipe, keeps_earlier_engine=True)


def notice_of_default(spec: Spec) -> str | None:
    if not spec.keeps_earlier_engine:
        return None
    return (
        f"The default engine is now {DEFAULT_ENGINE}, whose models can read their new tokens. {spec} keeps "
        f"{EARLIER_ENGINE}, the default that it was built with. To choose, set init.method in {PROJECT_FILE}."
    )


def _was_built_with_it(results: Results, spec: Spec) -> bool:
    """A record holds every setting, so one without the new engine's was made before that engine existed."""
    arm = spec.language.name, spec.method
    first = next(filter(None, map(results.read, results.files(*arm))), None)
    if first is None or DEFAULT_ENGINE in first.settings["init"]:
        return False
    last = results.latest(*arm, "bpb") or results.latest(*arm, "fertility") or first
    return bool(last.settings["init"]["method"] == EARLIER_ENGINE)
