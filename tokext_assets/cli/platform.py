"""Commands that run the asset graph: `demo`, `init`, `run` and `ui`."""

import os
import signal
import socket
import sys
from itertools import product
from pathlib import Path
from typing import Annotated

import typer

from tokext_assets.cli.options import DryRun, Overrides
from tokext_assets.config.corpus_choice import SAMPLES
from tokext_assets.config.loading import Tree, merged, parse_overrides
from tokext_assets.config.project import Project
from tokext_assets.errors import UserError
from tokext_assets.files import write_bytes
from tokext_assets.notices import log
from tokext_assets.report import platform_text
from tokext_assets.report.step_text import table

app = typer.Typer()

TEMPLATES = Path(__file__).parent / "templates"
DEMO_TEXT = SAMPLES / "demo"
DEMO: Tree = {
    "base_model": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "extension_size": 100,
    "corpus": {"path": str(DEMO_TEXT / "hindi.txt"), "heldout_fraction": 0.1},
    "reference_corpus": {"path": str(DEMO_TEXT / "english.txt"), "heldout_fraction": 0.2},
    "init": {"calibrated": {"tokens": 2000, "reference_tokens": 500}, "distill": {"tokens": 12_000}},
    "bpb": {"max_bytes": 4000},
    "abilities": {"texts": 4, "prompts_per_task": 2, "sentence_tokens": 48, "reply_tokens": 16},
}


@app.command()
def demo(overrides: Overrides = None) -> None:
    """Extend a small chat model for Hindi, and compare it with its base. It takes under five minutes."""
    from tokext_assets.commands.run import Finished, raise_failures, run
    from tokext_assets.report.demo_text import summary

    log.info("The demo trains for minutes on a small, model-written sample. Real text and more time give more.")
    finished = run(Project.here(), ["hindi"], ["add"], merged(DEMO, parse_overrides(overrides or [])))
    if not isinstance(finished, Finished):
        raise UserError("the demo's run was submitted to a cluster. Unset TOKEXT_PROFILE to run it here.")
    raise_failures(finished.mistakes, finished.crashes)
    print(summary(finished.comparisons[0], "add"))
    print("\nNext, write the full report, to open in a browser:\n\n  tokext compare hindi --html report.html")


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    samples: Annotated[
        bool, typer.Option("--samples", help="Also add data/, with the demo's model-written text.")
    ] = False,
) -> None:
    """Add tokext.yaml, languages/ and workspace.yaml to a folder, overwriting nothing."""
    files = {name: TEMPLATES / name for name in ("tokext.yaml", "workspace.yaml")}
    files["languages/README.md"] = TEMPLATES / "languages.md"
    files |= {f"data/{name}": DEMO_TEXT / name for name in ("hindi.txt", "english.txt") if samples}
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
        typer.Option(
            "--method",
            help="A recipe, or a variant such as add-300; repeatable. Unset: add, and the recipes in tokext.yaml.",
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="STAGE", help="Stop after it: corpus, tokenizer, checkpoint, gguf, serving...")
    ] = None,
    dry_run: DryRun = False,
    profile: Annotated[
        str | None, typer.Option(help="An execution profile. One with a url submits a backfill.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Train an arm although it failed its verdict.")] = False,
    stage: Annotated[
        str | None, typer.Option(help="`resized` converts and times the untrained checkpoint of a trained arm.")
    ] = None,
) -> None:
    """Build and score tokenizers and checkpoints for languages. Each run replaces the overrides of the last."""
    from tokext_assets.commands.run import Finished, Submitted, run
    from tokext_assets.report.text import as_text

    languages = [argument for argument in arguments if "=" not in argument]
    overrides = parse_overrides(argument for argument in arguments if "=" in argument)
    overrides = merged(overrides, ({"force": True} if force else {}) | ({"gguf": {"stage": stage}} if stage else {}))
    outcome = run(Project.here(), languages, methods, overrides, until, dry_run, profile)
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
