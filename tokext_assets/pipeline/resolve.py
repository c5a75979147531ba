"""The edge: where a project's files and stored overrides become a spec. Nothing below it reads them."""

from collections.abc import Callable, Sequence
from functools import partial

from tokext_assets.config.languages import profile_files
from tokext_assets.config.project import PROJECT_FILE, Project, stacked
from tokext_assets.config.recipe import Recipe
from tokext_assets.config.spec import Spec
from tokext_assets.pipeline.store.overrides import OverrideStore
from tokext_assets.pipeline.store.results import Results
from tokext_assets.pipeline.store.specs import Specs, spec_key
from tokext_assets.pipeline.store.variants import Variants
from tokext_assets.utils.errors import UserError, redacted, unknown
from tokext_assets.utils.trees import Tree, leaves

_REQUESTS = {
    "adapt": ("tokens", "minutes", "carry_from"),
    **dict.fromkeys(("gguf", "serving", "tokenize"), ("enabled",)),
}
"""By block, the settings that ask for costly work."""


def recipe_names_of(project: Project) -> list[str]:
    """The recipes, and the variants that were asked for."""
    return [*project.recipes, *filter(project.joins_on_request, Variants(project.home).names())]


def given_spec(project: Project, language: str, recipe_name: str, overrides: Tree) -> Spec:
    if "method" in overrides:
        raise UserError(
            "`method` is what tells recipes apart. Choose them with --method NAME; the initialiser is init.method."
        )
    spec = Spec.resolve(project, language, recipe_name, overrides)
    for key, value in leaves(overrides):
        if ("://" in (text := str(value)) or "hf_" in text) and redacted(text) != text:
            raise UserError(
                f"the override {key} holds a credential, and overrides are stored. Put it in the environment, or put "
                f"the setting in {PROJECT_FILE}."
            )
    return spec


def partition_spec(
    project: Project, language: str, recipe_name: str, changes: Tree | None = None, trains: bool = False
) -> Spec:
    """With the overrides that stay with the partition, and `changes` on top of them.

    An earlier launch's request for costly work does not carry over, unless this one `trains` by its very name.
    """
    overrides = OverrideStore(project.home).read(language).of(recipe_name, project.variant(recipe_name))
    if not trains:
        overrides = _without_requests(overrides, project.recipe(recipe_name, {}), changes or {})
    elif (
        not set(_REQUESTS["adapt"])
        & project.recipe(recipe_name, stacked([overrides, changes or {}])).adapt.given().keys()
    ):
        changes = stacked([changes or {}, {"adapt": {"tokens": "auto"}}])
    if changes:
        return given_spec(project, language, recipe_name, stacked([overrides, changes]))
    return Spec.resolve(project, language, recipe_name, overrides, inherited=True)


def _without_requests(overrides: Tree, recipe: Recipe, changes: Tree) -> Tree:
    """Where `recipe`, which is the project's own, asks for the same work, they only say how it is done."""
    kept = {key: value for key, value in overrides.items() if key != "force" or not value}
    for name, keys in _REQUESTS.items():
        if isinstance(block := kept.get(name), dict) and not any(getattr(getattr(recipe, name), key) for key in keys):
            kept[name] = {key: value for key, value in block.items() if key not in keys or not value}
            aims_anew = isinstance(changed := changes.get(name), dict) and changed.get("minutes")
            if block.get("minutes") and not (recipe.aim.minutes or aims_anew):  # Their tokenizer stays.
                kept["aim"] = {"minutes": block["minutes"]} | (kept.get("aim") or {})
    return {key: value for key, value in kept.items() if value != {}}


def pin(project: Project, spec: Spec) -> str:
    """Stores the spec for the steps of a run, and returns its hash."""
    if project.joins_on_request(spec.recipe_name):
        Variants(project.home).add(spec.recipe_name)
    return Specs(project.home).save(spec)


def pinned_spec(project: Project, key: str) -> Spec:
    tree = Specs(project.home).read(key)
    if spec_key(tree) == key:
        return Spec.from_tree(tree)
    # It held a credential, which is not stored. The project's files supply it, if they still give these settings.
    language, recipe_name = tree["profiles"][0]["name"], tree["method"]
    if (
        spec_key((spec := Spec.resolve(project, language, recipe_name, tree["overrides"], tree["inherited"])).tree())
        == key
    ):
        return spec
    raise UserError(
        f"the settings of {language}/{recipe_name} hold a credential, and changed during the run. Run it again."
    )


def language_name(project: Project, given: str) -> str:
    """A language whose profile has since been removed keeps its results, and so its name."""
    return given.lower() if given.lower() in Results(project.home).languages() else project.language(given).name


def with_results(project: Project, language: str, recipe_names: Sequence[str] = ()) -> str:
    """The language's name, if it and each of those arms have results."""
    results, name = Results(project.home), language_name(project, language)
    if not (known := results.recipe_names(name)):
        raise UserError(f"{project.home} holds no results for {name}. Run `tokext run {name}` first.")
    for recipe_name in recipe_names:
        if recipe_name not in known:
            raise UserError(f"no results for that arm: {unknown('method', recipe_name, known)}.")
    return name


def problems_of(project: Project) -> list[str]:
    """What is wrong with each language file and recipe. A broken one stops no other."""
    problems = [_problem(partial(project.language, name)) for name in profile_files(project.root)]
    if unreadable := _problem(lambda: project.recipes):
        problems.append(unreadable)
    else:
        problems += [_problem(partial(project.recipe, name, {})) for name in project.default_recipes()]
    return list(dict.fromkeys(filter(None, problems)))


def _problem(load: Callable[[], object]) -> str | None:
    try:
        load()
    except UserError as error:
        return str(error)
    return None
