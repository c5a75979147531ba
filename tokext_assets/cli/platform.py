"""Commands that run the asset graph: `demo`, `init`, `run` and `ui`."""

import sys
from itertools import product
from pathlib import Path
from typing import Annotated

import typer

from tokext_assets.cli.options import DryRun, Overrides
from tokext_assets.config.overrides import parse_overrides
from tokext_assets.config.project import Project
from tokext_assets.config.recipe import Recipe
from tokext_assets.report import project_state
from tokext_assets.report.tables import table
from tokext_assets.utils.errors import UserError
from tokext_assets.utils.trees import merged

app = typer.Typer()


@app.command()
def demo(overrides: Overrides = None) -> None:
    """Extend a small chat model for Hindi, and compare it with its base. It takes under five minutes."""
    from tokext_assets.commands.demo import demo
    from tokext_assets.report.demo import summary

    print(summary(demo(Project.here(), parse_overrides(overrides or [], Recipe)), "add"))
    print("\nNext, write the full report, to open in a browser:\n\n  tokext compare hindi --html report.html")


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    samples: Annotated[
        bool, typer.Option("--samples", help="Also add data/, with the demo's model-written text.")
    ] = False,
) -> None:
    """Add tokext.yaml, languages/ and workspace.yaml to a folder, overwriting nothing."""
    from tokext_assets.commands.init import init

    for path, is_written in init(folder, samples).items():
        print(f"{'wrote' if is_written else 'kept'} {path}")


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
    from tokext_assets.report.rendering import as_text
    from tokext_assets.report.sections import summary_of

    languages = [argument for argument in arguments if "=" not in argument]
    overrides = parse_overrides((argument for argument in arguments if "=" in argument), Recipe)
    overrides = merged(overrides, ({"force": True} if force else {}) | ({"gguf": {"stage": stage}} if stage else {}))
    outcome = run(Project.here(), languages, methods, overrides, until, dry_run, profile)
    if isinstance(outcome, Submitted) and outcome.page:
        print(f"Submitted. Follow it at {outcome.page}")
    elif isinstance(outcome, Submitted):
        print(table(product(outcome.languages, outcome.methods), ["language", "method"]))
        print("\nThese would be submitted. The instance reuses what it has built.")
    elif not isinstance(outcome, Finished):
        print(project_state.of_plan(outcome.arms, outcome.free_bytes))
    else:
        for comparison in outcome.comparisons:
            print(as_text(summary_of(comparison)), end="\n\n")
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
    from tokext_assets.commands.ui import ui

    ui(Project.here(), port)
