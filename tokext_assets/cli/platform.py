"""Commands that run the asset graph: `demo`, `init`, `run` and `ui`."""

import os
import signal
import socket
import sys
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tokext_assets.cli.options import DryRun, Overrides
from tokext_assets.config.corpus_choice import BUNDLED_ENGLISH, SAMPLES
from tokext_assets.config.loading import Tree, merged, parse_overrides
from tokext_assets.config.project import BUILT_IN_RECIPES, PROJECT_FILE, Project
from tokext_assets.config.stages import Stage
from tokext_assets.errors import UserError
from tokext_assets.files import write_bytes
from tokext_assets.notices import log
from tokext_assets.report import platform_text
from tokext_assets.report.step_text import table

if TYPE_CHECKING:
    from tokext_assets.pipeline.arm import Arm

app = typer.Typer()

TEMPLATES = Path(__file__).parent / "templates"
DEMO: Tree = {
    "base_model": "HuggingFaceTB/SmolLM2-135M",
    "extension_size": 300,
    "corpus": {"path": str(SAMPLES / "hindi.txt"), "heldout_fraction": 0.25},
    "reference_corpus": {"path": str(BUNDLED_ENGLISH), "heldout_fraction": 0.3},
    "init": {"calibrated": {"tokens": 3000, "reference_tokens": 1000}},
}


@app.command()
def demo(overrides: Overrides = None) -> None:
    """Run the whole graph on a small real model and bundled, model-written Hindi and English text."""
    log.info("The demo's text is a small model-written sample: its figures show the workings, not the gains to expect.")
    _run(["hindi"], list(BUILT_IN_RECIPES), Stage.bpb, False, merged(DEMO, parse_overrides(overrides or [])))
    log.info("Next: `tokext ui` shows these runs, and `tokext compare hindi --html report.html` writes the report.")


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    samples: Annotated[
        bool, typer.Option("--samples", help="Also add data/, with a little model-written text.")
    ] = False,
) -> None:
    """Add tokext.yaml, languages/ and workspace.yaml to a folder, overwriting nothing."""
    files = {name: TEMPLATES / name for name in ("tokext.yaml", "workspace.yaml")}
    files["languages/README.md"] = TEMPLATES / "languages.md"
    files |= {f"data/{name}": SAMPLES / name for name in ("hindi.txt", "english.txt") if samples}
    for name, template in files.items():
        exists = (folder / name).exists()
        if not exists:
            write_bytes(folder / name, template.read_bytes())
        print(f"{'kept' if exists else 'wrote'} {folder / name}")


@app.command()
def run(
    arguments: Annotated[list[str], typer.Argument(metavar="LANGUAGE... [KEY=VALUE]...", show_default=False)],
    methods: Annotated[list[str] | None, typer.Option("--method", help="A recipe; repeatable. Unset: all.")] = None,
    until: Annotated[Stage, typer.Option(help="The last stage to build.")] = Stage.bpb,
    dry_run: DryRun = False,
    profile: Annotated[str | None, typer.Option(help="Of tokext.yaml. One with a url submits a backfill.")] = None,
) -> None:
    """Materialise languages through Dagster. Overrides stay with each partition until its next run."""
    languages = [argument for argument in arguments if "=" not in argument]
    if not languages:
        raise UserError("no language is named. Give one, such as `tokext run hindi`.")
    overrides = parse_overrides(argument for argument in arguments if "=" in argument)
    _run(languages, methods, until, dry_run, overrides, profile)


def _run(
    languages: list[str],
    methods: list[str] | None,
    until: Stage,
    dry_run: bool,
    overrides: Tree,
    profile: str | None = None,
) -> None:
    from tokext_assets.pipeline.arm import Arm
    from tokext_assets.pipeline.devices import concurrent_runs
    from tokext_assets.pipeline.inputs import Inputs
    from tokext_assets.pipeline.planning import check_inputs, make_plan

    if "method" in overrides:
        raise UserError(
            "`method` is what tells recipes apart. Choose them with --method NAME; the engine is init.method."
        )
    project = Project.here()
    if url := project.profile(profile).url:
        project.recipe("add", overrides)  # A mistyped key is refused here, and not in a pod.
        _submit(url, languages, methods, until, dry_run, overrides)
        return
    if project.profile(profile).executor != "local":
        raise UserError("that profile runs on Kubernetes, and has no url. Set it to the deployed instance's UI.")
    inputs, mistakes, arms = Inputs(project.home), [], []
    languages = list(dict.fromkeys(project.language(language).name for language in languages))
    for language, method in product(languages, dict.fromkeys(name.lower() for name in methods or project.recipes)):
        try:
            arms.append(Arm(project, language, method, overrides, inputs))
        except UserError as error:
            if methods or dry_run or not str(error).startswith(PROJECT_FILE):
                raise
            mistakes.append(str(error))  # One broken recipe stops no other.
    if dry_run:
        plan = make_plan(arms, until)
        print(platform_text.of_plan(plan.stages, plan.builds, plan.bytes_by_arm, plan.free_bytes))
        return
    # Before the overrides are stored, so that a mistyped path leaves the partitions as they were.
    ready, unready = check_inputs(arms, until)
    mistakes += unready
    crashes = _materialize(project, ready, until, concurrent_runs(project, profile), mistakes) if ready else []
    if crashes:
        print(*crashes, *(f"error: {mistake}" for mistake in mistakes), sep="\n", file=sys.stderr)
        raise typer.Exit(1)
    if mistakes:
        raise UserError("\nerror: ".join(dict.fromkeys(mistakes)))


def _submit(url: str, names: list[str], recipes: list[str] | None, until: Stage, dry_run: bool, keys: Tree) -> None:
    from tokext_assets.defs.submission import resolve_keys, submit_backfill

    languages, methods = resolve_keys(url, names, recipes)
    if dry_run:
        print(table(product(languages, methods), ["language", "method"]))
        print(f"\nThese would be submitted, up to the {until} stage. The instance reuses what it has built.")
    else:
        print(f"Submitted. Follow it at {submit_backfill(url, languages, methods, until, keys)}")


def _materialize(
    project: Project, arms: list["Arm"], until: Stage, side_by_side: int, mistakes: list[str]
) -> list[str]:
    from tokext_assets.defs.instance import open_instance
    from tokext_assets.defs.local import LocalRuns
    from tokext_assets.pipeline.freshness import current_comparison
    from tokext_assets.report.text import as_text
    from tokext_assets.store.overrides import OverrideStore
    from tokext_assets.store.results import Results

    by_language: dict[str, list[str]] = {}
    for arm in arms:
        by_language.setdefault(arm.language.name, []).append(arm.method)
    for language, methods in by_language.items():
        OverrideStore(project.home).remember(language, methods, arms[0].overrides)
    with open_instance(project) as instance:
        runs = LocalRuns(project, instance, side_by_side)
        runs.build(by_language, until.arm_assets)
    for language in by_language:
        if until != Stage.corpus and Results(project.home).files(language):
            print(as_text(current_comparison(project, language)), end="\n\n")
    _print_folders(arms, until)
    mistakes += runs.mistakes
    return runs.crashes


def _print_folders(arms: list["Arm"], until: Stage) -> None:
    for arm in arms if until != Stage.corpus else ():
        kind, inputs = (
            ("tokenizer", arm.tokenizer_inputs) if until == Stage.tokenizer else ("checkpoint", arm.checkpoint_inputs)
        )
        if (folder := arm.store.folder(kind, inputs[kind])).is_dir():
            print(f"{arm} {kind}: {folder}")


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 3000) -> None:
    """Serve the Dagster UI and its daemon on this project's home, on 127.0.0.1 only: the UI has no login."""
    from tokext_assets.defs.instance import home_for_dagster, open_instance

    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        raise UserError(
            f"port {port} cannot be used ({os.strerror(error.errno or 0)}). Give another with --port."
        ) from error
    project = Project.here()
    open_instance(project).dispose()
    homes = {"DAGSTER_HOME": home_for_dagster(project), "TOKEXT_HOME": project.home, "TOKEXT_PROJECT": project.root}
    log.info("The UI will be at http://127.0.0.1:%d; Ctrl-C stops it.", port)
    serve = ["dev", "--workspace", str(TEMPLATES / "workspace.yaml"), "--host", "127.0.0.1", "--port", str(port)]
    environment = os.environ | {name: str(folder) for name, folder in homes.items()}
    # A background job inherits an ignored SIGINT, and Dagster then ignores SIGTERM too.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execve(sys.executable, [sys.executable, "-m", "dagster", *serve], environment)
