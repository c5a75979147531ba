"""Arguments and output that several commands share."""

from typing import Annotated, Any

import typer

from tokext_assets.utils.files import to_json

Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Dotted overrides; values are YAML.", show_default=False),
]
ConfigFile = Annotated[
    str | None, typer.Option("--config", "-c", help="A YAML file of settings, or `default` for Nemotron's stock ones.")
]
Describe = Annotated[bool, typer.Option("--dry-run", "-d", help="Print the resolved settings, and exit.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would be done, and exit.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def print_json(value: Any) -> None:
    print(to_json(value).decode(), end="")
