"""The serving report as a table."""

from typing import Any

from tokext_assets.evaluation.speed import SPEED_FIGURES
from tokext_assets.report.tables import Cells


def ratio_text(ratio: dict[str, Any]) -> str:
    return "{value:.2f}x ({low:.2f} to {high:.2f})".format(**ratio)


def title_of(recipe_name: str, found: dict[str, Any]) -> str:
    where = ", ".join(filter(None, (found[key] for key in ("precision", "device"))))
    title = (
        f"{recipe_name}'s {found['stage']} checkpoint, "
        f"timed on {'a ' if found['engine'] == 'server' else ''}{found['engine']}"
        f"{f' ({where})' if where else ''}: {found['passages']:,} passages of up to {found['prompt_tokens']:,} tokens, "
        f"and {found['written_tokens']:,} tokens written after the start of each."
    )
    if any(scored["arm"].get("request_seconds") for scored in found["sets"]):
        title += " Conversations are timed as their requests: the whole prompt, and a reply as long as the logged one."
    return title


def remarks_on(found: dict[str, Any]) -> list[str]:
    """They may name the user's machine, or a path."""
    wordings = {"timed_on": "It was timed on {}.", "engine_reason": "Why not llama.cpp: {}"}
    return [wording.format(found[key]) for key, wording in wordings.items() if found[key]]


def cells_of(found: dict[str, Any]) -> Cells:
    rows = [
        [
            scored["eval_set"],
            title,
            *(form.format(scored[side][name]) for side in ("base", "arm")),
            ratio_text(ratio) if (ratio := scored["ratios"].get(name)) else "-",
        ]
        for scored in found["sets"]
        for name, (title, form) in SPEED_FIGURES.items()
        if scored["arm"].get(name) is not None
    ]
    return ["text", "figure", "base", "arm", "against the base (95%)"], rows
