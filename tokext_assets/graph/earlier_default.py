"""Two defaults of recipes differ from the first release's. An arm that it built keeps them, and so its results."""

from dataclasses import replace

from tokext_assets.config.loading import Tree
from tokext_assets.config.project import DEFAULT_ENGINE, PROJECT_FILE, Project, stacked
from tokext_assets.config.spec import Spec
from tokext_assets.store.results import Results

EARLIER_ENGINE = "calibrated"


def with_earlier_default(project: Project, spec: Spec) -> Spec:
    if not (last := _last_settings(Results(project.home), spec)):
        return spec
    kept: Tree = {}
    if last["init"]["method"] == EARLIER_ENGINE and not project.names_engine(spec.method, spec.overrides):
        kept["init"] = {"method": EARLIER_ENGINE}
    if last.get("min_documents", 1) == 1 and not project.names_key("min_documents", spec.method, spec.overrides):
        kept["min_documents"] = 1
    recipe = project.recipe_for(spec.language, spec.method, stacked([spec.overrides, kept]))
    return replace(spec, recipe=recipe, earlier_defaults=tuple(kept))


def notice_of_default(spec: Spec) -> str | None:
    notices = {
        "init": f"The default engine is now {DEFAULT_ENGINE}, whose models can read their new tokens. {spec} keeps "
        f"{EARLIER_ENGINE}, the default that it was built with. To choose, set init.method in {PROJECT_FILE}.",
        "min_documents": f"Recipes now learn only tokens that several documents use. {spec} keeps min_documents=1, "
        f"the default that it was built with. To choose, set min_documents in {PROJECT_FILE}.",
    }
    return " ".join(notices[key] for key in spec.earlier_defaults) or None


def _last_settings(results: Results, spec: Spec) -> Tree | None:
    """Of an arm that the first release began. A record holds every setting, and its records lack the new engine's."""
    arm = spec.language.name, spec.method
    first = next(filter(None, map(results.read, results.files(*arm))), None)
    if first is None or DEFAULT_ENGINE in first.settings["init"]:
        return None
    return (results.latest(*arm, "bpb") or results.latest(*arm, "fertility") or first).settings
