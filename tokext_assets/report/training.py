"""A training run's validations as figures and sentences, for the warehouse, the log and the report."""

from dataclasses import dataclass
from typing import Any

from tokext_assets.evaluation.abilities.findings import PROBES
from tokext_assets.evaluation.tables import Figure, Series

LOSS_TITLES = {"next_token": "next token", "distillation": "distillation", "drift": "drift", "replay": "replay"}
VALIDATED_PROBES = PROBES | {"reply": "reply"}
TABLE = Series(
    name="training",
    figures=(
        Figure("stage", str),
        *(Figure(name, int) for name in ("step", "tokens")),
        Figure("seconds"),
        *(Figure(f"{name}_loss") for name in LOSS_TITLES),
        *(Figure(f"{side}{probe}_ratio") for side in ("", "reference_") for probe in VALIDATED_PROBES),
        Figure("tasks_ratio"),
        Figure("ready", bool),
    ),
)
_ENDINGS = {"ready": "stopped early, as its validation was within the thresholds", "budget": "used its whole budget"}


@dataclass(frozen=True)
class Forecast:
    tokens: int
    processes: int
    memory_bytes: int
    """Of each process."""
    hours: float | None


def figures_of(point: dict[str, Any]) -> dict[str, Any]:
    figures = {key: point[key] for key in ("step", "tokens", "seconds", "ready")}
    figures |= {f"{name}_loss": loss for name, loss in point["losses"].items()}
    for name, side in (("target", ""), ("reference", "reference_")):
        figures |= {f"{side}{probe}_ratio": ratio["value"] for probe, ratio in point["ratios"][name].items()}
    return figures | ({"tasks_ratio": tasks["value"]} if (tasks := point.get("tasks")) else {})


def point_text(figures: dict[str, Any]) -> str:
    titles = VALIDATED_PROBES | {"reference_context": "reference"}
    shown = [f"{title} {figures[key]:.3f}" for name, title in titles.items() if (key := f"{name}_ratio") in figures]
    tasks = f"; {figures['tasks_ratio']:.0%} of the base's correct replies kept" if "tasks_ratio" in figures else ""
    return f"after {figures['tokens']:,} tokens, loss ratio to the base: {', '.join(shown) or 'not measured'}{tasks}"


def sentence(name: str, report: dict[str, Any]) -> str:
    if report["ended"] == "carried":
        return f"{name} was not trained itself: it has the changes that its sibling got from {report['recipe']}."
    kept, ending = f" Its best state, of {report['tokens_kept']:,} tokens, was kept.", _ENDINGS[report["ended"]]
    text = f"{name} trained with {report['recipe']} on {report['tokens_trained']:,} tokens, and {ending}."
    return text + kept if report["tokens_kept"] != report["tokens_trained"] else text


def forecast_text(name: str, forecast: Forecast) -> str:
    if (hours := forecast.hours) is None:
        time = "It was not timed: the weights are not on this machine, or do not fit one device."
    else:
        duration = f"{hours:,.1f} hours" if hours >= 1 else f"{max(1, 60 * hours):.0f} min"
        time = f"From a few timed steps, that takes about {duration}."
    amount = f"on up to {forecast.tokens:,} tokens" if forecast.tokens else "for adapt.minutes"
    return (
        f"{name} would train {amount}, with about "
        f"{forecast.memory_bytes / 1e9:,.1f} GB of memory per process (processes: {forecast.processes}). {time}"
    )
