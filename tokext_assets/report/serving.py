"""The serving report's figures, for the warehouse, the comparison and the UI."""

from collections.abc import Iterator
from typing import Any

from tokext_assets.report.metric import Metric
from tokext_assets.report.step_text import Cells
from tokext_assets.store.records import Record
from tokext_assets.store.schema import CHANGE, Figure

WRITING = "writing_chars_per_second"
_SHOWN = {
    "reading_chars_per_second": ("characters read per second", "{:,.0f}"),
    WRITING: ("characters written per second", "{:,.1f}"),
    "writing_tokens_per_second": ("tokens written per second", "{:,.1f}"),
    "first_token_seconds": ("seconds to the first token", "{:,.3f}"),
    "context_chars": ("characters that fit the context", "{:,.0f}"),
    "memory_bytes": ("bytes of memory", "{:,.0f}"),
    "new_token_share": ("written text in new tokens", "{:.0%}"),
    "target_letter_share": ("written letters that are of the language", "{:.0%}"),
}
METRIC = Metric(
    name="serving",
    title="serving",
    change_in="writing",
    in_verdict=False,
    figures=(
        Figure(WRITING),
        *(Figure(name) for name in _SHOWN if name != WRITING),
        *CHANGE,
        *(Figure(name, str) for name in ("engine", "precision", "device", "stage", "timed_on")),
    ),
)
_HOW = (
    "engine",
    "engine_reason",
    "precision",
    "device",
    "stage",
    "timed_on",
    "passages",
    "prompt_tokens",
    "written_tokens",
)
LEAST_OF_THE_LANGUAGE = 0.5
"""Of the base's share of such letters. A model that slides into English writes long tokens, and only seems fast."""


def findings(record: Record) -> dict[str, Any]:
    return record.model_dump(include={*_HOW, "sets"})


def gain(found: dict[str, Any]) -> dict[str, Any] | None:
    """In writing the target language; of a mix, the least. None if the arm did not keep to the language."""
    own = [scored for scored in found["sets"] if scored["role"] == "heldout"]
    return None if any(map(_strays, own)) else min((s["ratios"][WRITING] for s in own), key=lambda r: r["value"])


def flags(method: str, found: dict[str, Any]) -> Iterator[str]:
    if not gain(found):
        yield f"{method} wrote much less in the language than its base when it was timed, so its gain is not shown."


def ratio_text(ratio: dict[str, Any]) -> str:
    return "{value:.2f}x ({low:.2f} to {high:.2f})".format(**ratio)


def title_of(method: str, found: dict[str, Any]) -> str:
    where = ", ".join(filter(None, (found[key] for key in ("precision", "device", "timed_on"))))
    title = (
        f"{method}'s {found['stage']} checkpoint, timed on {'a ' * (found['engine'] == 'server')}{found['engine']}"
        f"{f' ({where})' if where else ''}: {found['passages']:,} passages of up to {found['prompt_tokens']:,} tokens, "
        f"and {found['written_tokens']:,} tokens written after the start of each."
    )
    return title + (f" Why not llama.cpp: {found['engine_reason']}" if found["engine_reason"] else "")


def cells_of(found: dict[str, Any]) -> Cells:
    rows = [
        [
            scored["eval_set"],
            title,
            *(form.format(scored[side][name]) for side in ("base", "arm")),
            ratio_text(ratio) if (ratio := scored["ratios"].get(name)) else "-",
        ]
        for scored in found["sets"]
        for name, (title, form) in _SHOWN.items()
        if scored["arm"][name] is not None
    ]
    return ["text", "figure", "base", "arm", "against the base (95%)"], rows


def _strays(scored: dict[str, Any]) -> bool:
    return scored["arm"]["target_letter_share"] < LEAST_OF_THE_LANGUAGE * scored["base"]["target_letter_share"]
