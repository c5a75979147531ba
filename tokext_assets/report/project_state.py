"""What `status`, `run --dry-run` and `gc` print."""

from collections.abc import Mapping, Sequence
from typing import Any

from tokext_assets.config.overrides import as_arguments
from tokext_assets.report.tables import table
from tokext_assets.report.training import Forecast, forecast_text


def size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def of_status(status: Any, titles: Mapping[str, str]) -> str:
    """Languages that were never run share one line. `titles` has each report's, by its name."""
    arms = status.arms
    started = {arm.language for arm in arms if arm.state != "missing" or arm.overrides}
    recipe_names = list(dict.fromkeys(arm.method for arm in arms))
    grid: dict[str, dict[str, str]] = {}
    notes: dict[tuple[str, str], list[str]] = {}
    for arm in (arm for arm in arms if arm.language in started):
        lacks = ", ".join(title for name, title in titles.items() if arm.stages.get(name) == "missing")
        partly = f" (not built: {lacks})" if lacks and arm.state != "failed" else ""
        grid.setdefault(arm.language, {})[arm.method] = arm.state + partly
        if arm.reasons:
            notes.setdefault((arm.language, f"{arm.state}: {'; '.join(arm.reasons)}"), []).append(arm.method)
        if arm.overrides:
            notes.setdefault((arm.language, f"overrides: {as_arguments(arm.overrides)}"), []).append(arm.method)
    parts = [
        table(([name, *map(row.get, recipe_names)] for name, row in grid.items()), ["language", *recipe_names])
        if grid
        else ""
    ]
    parts.append("\n".join(f"{language}/{','.join(names)} {note}" for (language, note), names in notes.items()))
    if untouched := sorted({arm.language for arm in arms} - started):
        parts.append(f"missing, under every recipe: {', '.join(untouched)}")
    parts.append("\n".join(f"problem: {problem}" for problem in status.problems))
    parts.append("\n".join(status.notices))
    return "\n\n".join(filter(None, parts))


def of_plan(arms: Sequence[Any], free: int) -> str:
    stages, words = list(dict.fromkeys(name for arm in arms for name in arm.builds)), {True: "build", False: "reuse"}
    rows = (
        [arm.language, arm.method, *(words.get(arm.builds.get(name), "-") for name in stages), size(arm.bytes)]
        for arm in arms
    )
    forecasts = "".join(
        f"\n{forecast_text(f'{arm.language}/{arm.method} {name}', Forecast(**forecast))}"
        for arm in arms
        for name, forecast in arm.forecasts.items()
    )
    needed = sum(arm.bytes for arm in arms)
    verdict = f"It needs about {size(needed)} of disk, and {size(free)} are free."
    advice = " Free some with `tokext gc`, or move TOKEXT_HOME." if needed > free else ""
    return f"{table(rows, ['language', 'method', *stages, 'disk'])}\n\n{verdict}{advice}{forecasts}"


def of_garbage(found: Sequence[Any], dry_run: bool) -> str:
    def listing(items: Sequence[Any]) -> str:
        return table(([item.kind, item.path.name, size(item.bytes)] for item in items), ["kind", "folder", "size"])

    freed, kept = [item for item in found if not item.kept], [item for item in found if item.kept]
    total = size(sum(item.bytes for item in freed))
    text = f"{listing(freed)}\n\n{'Would free' if dry_run else 'Freed'} {total}." if freed else "Nothing to free."
    if kept:
        text += f"\n\nNo recipe uses these trained weights. To free one: tokext gc --trained FOLDER\n\n{listing(kept)}"
    return text
