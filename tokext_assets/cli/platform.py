"""Commands that run the asset graph: `demo`, `init`, `run` and `ui`."""

import os
import signal
import socket
import sys
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import typer

from tokext_assets.cli.options import DryRun, Overrides
from tokext_assets.config.corpus_choice import BUNDLED_ENGLISH, SAMPLES
from tokext_assets.config.loading import Tree, merged, parse_overrides
from tokext_assets.config.project import BUILT_IN_RECIPES, Project
from tokext_assets.errors import UserError
from tokext_assets.files import write_bytes
from tokext_assets.notices import log
from tokext_assets.report import platform_text
from tokext_assets.report.step_text import table

app = typer.Typer()

TEMPLATES = Path(__file__).parent / "templates"
DEMO: Tree = {
    "base_model": "HuggingFaceTB/SmolLM2-135M",
    "extension_size": 250,
    "corpus": {"path": str(SAMPLES / "hindi.txt"), "heldout_fraction": 0.25},
    "reference_corpus": {"path": str(BUNDLED_ENGLISH), "heldout_fraction": 0.3},
    "init": {"calibrated": {"tokens": 3000, "reference_tokens": 1000}, "distill": {"tokens": 3000}},
    "abilities": {"texts": 4, "prompts_per_task": 1, "sentence_tokens": 32, "reply_tokens": 16},
}


@app.command()
def demo(overrides: Overrides = None) -> None:
    """Run the whole graph on a small real model and bundled, model-written Hindi and English text."""
    log.info("The demo's text is a small model-written sample: its figures show the workings, not the gains to expect.")
    _run(["hindi"], list(BUILT_IN_RECIPES), merged(DEMO, parse_overrides(overrides or [])))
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
    methods: Annotated[
        list[str] | None,
        typer.Option("--method", help="A recipe, or a variant such as add-300; repeatable. Unset: all recipes."),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="STAGE", help="Stop after it: corpus, tokenizer, checkpoint, gguf, serving...")
    ] = None,
    dry_run: DryRun = False,
    profile: Annotated[str | None, typer.Option(help="Of tokext.yaml. One with a url submits a backfill.")] = None,
) -> None:
    """Materialise languages through Dagster. Overrides stay with each partition until its next run."""
    languages = [argument for argument in arguments if "=" not in argument]
    overrides = parse_overrides(argument for argument in arguments if "=" in argument)
    _run(languages, methods, overrides, until, dry_run, profile)


def _run(*arguments: Any) -> None:
    from tokext_assets.commands.run import Finished, Submitted, run
    from tokext_assets.report.text import as_text

    outcome = run(Project.here(), *arguments)
    if isinstance(outcome, Submitted) and outcome.page:
        print(f"Submitted. Follow it at {outcome.page}")
    elif isinstance(outcome, Submitted):
        print(table(product(outcome.languages, outcome.methods), ["language", "method"]))
        print("\nThese would be submitted. The instance reuses what it has built.")
    elif not isinstance(outcome, Finished):
        print(platform_text.of_plan(outcome.arms, outcome.free_bytes))
    else:
        for comparison in outcome.comparisons:
            print(as_text(comparison), end="\n\n")
        for arm in outcome.arms:
            for stage, folder in list(arm.folders.items())[-1:]:
                print(f"{arm.language}/{arm.method} {stage}: {folder}")
        if outcome.crashes:
            print(*outcome.crashes, *(f"error: {mistake}" for mistake in outcome.mistakes), sep="\n", file=sys.stderr)
            raise typer.Exit(1)
        if outcome.mistakes:
            raise UserError("\nerror: ".join(dict.fromkeys(outcome.mistakes)))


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
