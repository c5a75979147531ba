"""Commands that look after a project's home: `status` and `gc`."""

from dataclasses import asdict
from typing import Annotated

import typer

from tokext_assets.cli.options import AsJson, DryRun, print_json
from tokext_assets.config.project import Project
from tokext_assets.report import project_state
from tokext_assets.utils.errors import redacted

app = typer.Typer()


@app.command()
def status(
    languages: Annotated[list[str] | None, typer.Argument(metavar="[LANGUAGE]...", show_default=False)] = None,
    as_json: AsJson = False,
) -> None:
    """Show which arms are fresh, stale (and why), failed or missing, and the overrides that stay with them."""
    from tokext_assets.commands.status import project_status
    from tokext_assets.pipeline.registry import reports

    found, titles = project_status(Project.here(), languages), {each.name: each.metric.title for each in reports()}
    print_json(found) if as_json else print(redacted(project_state.of_status(found, titles)))


@app.command()
def gc(
    dry_run: DryRun = False,
    as_json: AsJson = False,
    trained: Annotated[
        list[str] | None, typer.Option(metavar="FOLDER", help="Also free these trained weights, as gc lists them.")
    ] = None,
) -> None:
    """Free what no recipe and no latest result needs. Results always stay, and trained weights unless you name them."""
    from tokext_assets.commands.gc import collect_garbage

    found = collect_garbage(Project.here(), dry_run, trained or ())
    freed = [asdict(item) for item in found if not item.kept]
    print_json(freed) if as_json else print(project_state.of_garbage(found, dry_run))
