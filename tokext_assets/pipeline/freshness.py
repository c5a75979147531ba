"""Whether results still follow from today's settings and inputs. From local files alone: it asks no Hub."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from tokext_assets.config.languages import profile_files
from tokext_assets.config.loading import Tree, unknown
from tokext_assets.config.project import Project, Thresholds
from tokext_assets.errors import UserError
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.report.comparison import ArmResults, Comparison, compare
from tokext_assets.report.history import changed_inputs
from tokext_assets.store.overrides import OverrideStore
from tokext_assets.store.results import Record, Results


class Freshness:
    def __init__(self, project: Project) -> None:
        self.project, self.results = project, Results(project.home)
        self._inputs, self._profiles = Inputs(project.home, offline=True), profile_files(project.root)

    def stale_because(self, record: Record, overrides: Tree) -> list[str]:
        try:
            if record["method"] not in self.project.recipes or record["language"] not in self._profiles:
                return ["its recipe or its language's profile was removed"]
            arm = Arm(self.project, record["language"], record["method"], overrides, self._inputs)
            lineage = arm.lineage(record["kind"])
        except (UserError, OSError) as error:
            return [f"its inputs cannot be read: {error}"]
        if lineage == record["fingerprints"]:
            return []
        return changed_inputs(record, {"fingerprints": lineage, "settings": arm.stored_settings()})


def language_name(project: Project, given: str) -> str:
    """A language whose profile has since been removed keeps its results, and so its name."""
    return given.lower() if given.lower() in Results(project.home).languages() else project.language(given).name


def with_results(project: Project, language: str, methods: Sequence[str] = ()) -> str:
    """The language's name, if it and each of those arms have results."""
    results, name = Results(project.home), language_name(project, language)
    if not (known := results.methods(name)):
        raise UserError(f"{project.home} holds no results for {name}. Run `tokext run {name}` first.")
    for method in methods:
        if method not in known:
            raise UserError(f"no results for that arm: {unknown('method', method, known)}.")
    return name


def current_comparison(project: Project, language: str, methods: list[str] | None = None) -> Comparison:
    freshness, overrides = Freshness(project), OverrideStore(project.home).read(language)
    results, arms = freshness.results, []
    for method in methods or results.methods(language):
        fertility, bpb = (results.latest(language, method, kind) for kind in ("fertility", "bpb"))
        assert fertility  # Recorded before any other kind.
        stale = freshness.stale_because(results.furthest(language, method), overrides.of(method))
        thresholds = Thresholds()
        with suppress(UserError):  # The recipe is gone or broken, as `stale` says.
            thresholds = project.recipe(method, overrides.of(method)).thresholds
        trained = {record["label"]: record for record in results.history(language, method, "trained")}
        arms.append(ArmResults(method, fertility, bpb, list(trained.values()), thresholds, stale))
    if not arms:
        raise UserError(f"{project.home} holds no results for {language}. Run `tokext run {language}` first.")
    return compare(language, arms)


def problems_of(project: Project) -> list[str]:
    """What is wrong with each language file and recipe. A broken one stops no other."""
    problems = [_problem(partial(project.language, name)) for name in profile_files(project.root)]
    if unreadable := _problem(lambda: project.recipes):
        problems.append(unreadable)
    else:
        problems += [_problem(partial(project.recipe, name, {})) for name in project.recipes]
    return list(dict.fromkeys(filter(None, problems)))


def _problem(load: Callable[[], object]) -> str | None:
    try:
        load()
    except UserError as error:
        return str(error)
    return None
