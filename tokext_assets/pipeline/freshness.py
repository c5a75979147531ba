"""Whether an arm's results still follow from today's settings and inputs."""

from tokext_assets.config.languages import profile_files
from tokext_assets.config.project import Project, Thresholds
from tokext_assets.errors import UserError
from tokext_assets.pipeline.arm import Arm
from tokext_assets.pipeline.inputs import Inputs
from tokext_assets.report.comparison import ArmResults, Comparison, compare
from tokext_assets.report.history import changed_inputs
from tokext_assets.store.results import Record, Results


def stale_because(arm: Arm, record: Record) -> list[str]:
    try:
        now = {"fingerprints": arm.lineage(record["kind"]), "settings": arm.recipe.tree()}
    except (UserError, OSError) as error:
        return [f"its inputs cannot be read: {error}"]
    return changed_inputs(record, now)


def current_comparison(project: Project, language: str, methods: list[str] | None = None) -> Comparison:
    """From the result records and local files alone: it asks no Hub."""
    results, inputs = Results(project.home), Inputs(project.home, offline=True)
    arms = []
    for method in methods or results.methods(language):
        fertility, bpb = (results.latest(language, method, kind) for kind in ("fertility", "bpb"))
        assert fertility  # Recorded before any other kind.
        thresholds, stale = Thresholds(), ["its recipe or its language's profile was removed"]
        if method in project.recipes and language in profile_files(project.root):
            arm = Arm(project, language, method, inputs=inputs)
            same_tokenizer = bpb and bpb["fingerprints"]["tokenizer"] == fertility["fingerprints"]["tokenizer"]
            thresholds, stale = arm.recipe.thresholds, stale_because(arm, bpb if bpb and same_tokenizer else fertility)
        trained = {record["label"]: record for record in results.history(language, method, "trained")}
        arms.append(ArmResults(method, fertility, bpb, list(trained.values()), thresholds, stale))
    if not arms:
        raise UserError(f"{project.home} holds no results for {language}. Run `tokext run {language}` first.")
    return compare(language, arms)
