"""Abilities and replies as tables of text, for the terminal, the Dagster UI and the HTML report."""

import json
from collections.abc import Iterator, Sequence

from tokext_assets.evaluation.abilities.findings import FAULTS, PROBES, Answer, Count, Exchange, Replies
from tokext_assets.evaluation.results import AbilityRecord
from tokext_assets.evaluation.statistics import Change
from tokext_assets.report.tables import Cells, table

Named = Sequence[tuple[str, AbilityRecord]]
"""Records, each with the name of its arm or scored checkpoint."""


def tables_of(records: Named) -> list[tuple[str, Cells]]:
    """With their titles. Every row compares with its own base, so rows need not share one."""
    probes = [
        [s.eval_set, name, *(_ratio(s.ratios.get(probe)) for probe in PROBES), _share(s.agreement)]
        for name, record in records
        for s in record.sets
    ]
    replies = [
        [text, name, _beside(found.right), *(_beside(found.faults[fault]) for fault in FAULTS)]
        for name, record in records
        for text, found in _replies(record)
    ]
    benchmarks = [
        [f"{b.task}/{b.metric}", name, f"{b.base:.3f}", f"{b.arm:.3f}", _interval(b.difference, "+.3f")]
        for name, record in records
        for b in record.benchmarks
    ]
    found = {
        "Probes: loss in bits, as a ratio to the base's, where lower is better (95% interval)": (
            ["text", "method", *PROBES.values(), "agreement"],
            probes,
        ),
        "Replies, with the base's count in brackets": (["text", "method", "right", *FAULTS.values()], replies),
        "lm-eval": (["task", "method", "base", "score", "difference (95%)"], benchmarks),
    }
    return [
        (title, (headers, sorted(rows, key=lambda row: row[0]))) for title, (headers, rows) in found.items() if rows
    ]


def as_text(records: Named) -> str:
    return "\n\n".join(f"{title}\n\n{table(rows, headers)}" for title, (headers, rows) in tables_of(records))


def examples_of(record: AbilityRecord, count: int = 6) -> list[Exchange]:
    """What the base could do and the arm cannot comes first."""
    examples = [example for _, replies in _replies(record) for example in replies.examples]
    return sorted(examples, key=lambda example: (not example.is_lost, not example.has_new_fault))[:count]


def score_of(answer: Answer) -> str:
    words = {True: ["right"], False: ["wrong answer"], None: []}[answer.right]
    return ", ".join([*words, *map(FAULTS.__getitem__, answer.faults)]) or "no fault"


def replies_text(name: str, examples: Sequence[Exchange]) -> str:
    """Quoted as JSON, so that what a model wrote cannot steer a terminal."""

    def lines(example: Exchange) -> str:
        rows = [("prompt", example.prompt)]
        rows += [(f"{who} ({score_of(a)})", a.text) for who, a in (("base", example.base), (name, example.arm))]
        return "\n".join(f"  {label}: {json.dumps(text, ensure_ascii=False)}" for label, text in rows)

    return "\n\n".join(map(lines, examples))


def _replies(record: AbilityRecord) -> Iterator[tuple[str, Replies]]:
    yield from [("your prompts", record.prompts)] if record.prompts else []
    yield from ((scored.eval_set, scored.generation) for scored in record.sets if scored.generation)


def _interval(change: Change, spec: str) -> str:
    return format(change.value, spec) + (
        "" if change.low is None else f" ({change.low:{spec}} to {change.high:{spec}})"
    )


def _ratio(ratio: Change | None) -> str:
    return _interval(ratio, ".2f") if ratio else "-"


def _share(share: Change | None) -> str:
    return _interval(share, ".0%") if share else "-"


def _beside(count: Count) -> str:
    return f"{count.arm} of {count.of} ({count.base})"
