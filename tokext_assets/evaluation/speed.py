"""The serving report's figures, and whether a timed gain counts."""

from collections.abc import Iterator
from typing import Any

from tokext_assets.evaluation.metric import Metric
from tokext_assets.evaluation.results import Record
from tokext_assets.evaluation.tables import CHANGE, Figure

WRITING = "writing_chars_per_second"
SPEED_FIGURES = {
    "reading_chars_per_second": ("characters read per second", "{:,.0f}"),
    WRITING: ("characters written per second", "{:,.1f}"),
    "writing_tokens_per_second": ("tokens written per second", "{:,.1f}"),
    "first_token_seconds": ("seconds to the first token", "{:,.3f}"),
    "request_seconds": ("seconds for a logged request", "{:,.3f}"),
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
        *(Figure(name) for name in SPEED_FIGURES if name != WRITING),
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
    return None if any(map(_strays, own)) else min(map(_gain_on, own), key=lambda ratio: ratio["value"])


def gain_on(found: dict[str, Any], eval_set: str) -> dict[str, Any] | None:
    """Likewise on one set."""
    own = (scored for scored in found["sets"] if scored["eval_set"] == eval_set)
    return next((_gain_on(scored) for scored in own if not (scored["role"] == "heldout" and _strays(scored))), None)


def flags(recipe_name: str, found: dict[str, Any]) -> Iterator[str]:
    if not gain(found):
        yield (
            f"{recipe_name} wrote much less in the language than its base when it was timed, so its gain is not shown."
        )


def _gain_on(scored: dict[str, Any]) -> dict[str, Any]:
    """Of conversations, in whole requests. There each model writes on past its own reply, so its characters mislead."""
    if not (seconds := scored["ratios"].get("request_seconds")):
        return scored["ratios"][WRITING]
    return {"value": 1 / seconds["value"], "low": 1 / seconds["high"], "high": 1 / seconds["low"]}


def _strays(scored: dict[str, Any]) -> bool:
    return scored["arm"]["target_letter_share"] < LEAST_OF_THE_LANGUAGE * scored["base"]["target_letter_share"]
