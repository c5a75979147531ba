"""The base models, observed: they come from outside, and change without us."""

from collections.abc import Callable

import dagster as dg

from tokext_assets.config.project import Project
from tokext_assets.pipeline.inputs import Inputs, Reach
from tokext_assets.pipeline.resolve import recipe_names_of
from tokext_assets.pipeline.store.overrides import OverrideStore
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.fingerprints import fingerprint


def named_bases(project: Project) -> list[str]:
    """The base of each recipe, and of each partition that was run with another."""
    store = OverrideStore(project.home)
    stored = [arm for language in store.languages() for arm in store.read(language).by_method.items()]
    arms = [*((recipe_name, {}) for recipe_name in project.recipes), *stored]
    recipe_names = recipe_names_of(project)
    named = {
        project.base_model(recipe_name, overrides) for recipe_name, overrides in arms if recipe_name in recipe_names
    }
    return sorted(filter(None, named))


def _observed(of_base: Callable[[Inputs, str], str]) -> dg.ObserveResult:
    project = Project.here()
    # Looks only at what is already on this machine: observing downloads nothing.
    inputs, found = Inputs(project.home, Reach.LOCAL), {}
    for base in named_bases(project):
        try:
            found[base] = of_base(inputs, base)
        except UserError:
            found[base] = "not on this machine"
    return dg.ObserveResult(metadata={"fingerprints": found}, data_version=dg.DataVersion(fingerprint(found)))


@dg.observable_source_asset(
    group_name="inputs", description="The tokenizer files of each base. A change redoes everything after the corpus."
)
def base_tokenizer() -> dg.ObserveResult:
    return _observed(Inputs.base_tokenizer)


@dg.observable_source_asset(
    group_name="inputs", description="The weights and config of each base. A change redoes checkpoints and BPB."
)
def base_weights() -> dg.ObserveResult:
    return _observed(Inputs.base_weights)


observe_bases = dg.define_asset_job(
    "observe_bases",
    [base_tokenizer.key, base_weights.key],
    description="Fingerprints each base that is on this machine.",
)
