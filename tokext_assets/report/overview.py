"""Every language against every recipe, from the rows of the warehouse's views."""

from collections.abc import Iterator, Sequence
from typing import Any

from tokext_assets.evaluation.abilities.findings import TASKS
from tokext_assets.evaluation.comparison import Overview
from tokext_assets.report.document import Block, Document, Paragraph, Section, Table

Row = dict[str, Any]
TITLE, BASE_CHANGES = "every language", "What the last change of base did"
_SHIPPED_FIRST = ("gguf", "adapted", "resized", "tokenizer")
_FIGURES = {
    "tokens_saved": ("tokens saved", ".1%"),
    "base_bpb": ("the base's BPB", ".3f"),
    "bpb": ("BPB", ".3f"),
    "bpb_vs_base": ("BPB vs base", "+.1%"),
    "reference_bpb_vs_base": ("reference BPB vs base", "+.1%"),
    "weakest_task_kept": ("weakest task", ".0%"),
    "speedup": ("speed", ".2f"),
}
_OF_THE_GRID = (
    "Each cell is the model that the arm would ship: its readiness, the tokens that it saves, and its speed against "
    "the base. ~ marks an estimate. Of several languages or texts, each figure is the worst."
)
_OF_BASE_CHANGES = (
    "Each figure is against the base of its time. A trained model is judged again with the same weights, and a resized "
    "one is built anew."
)


def overview_of(found: Overview) -> Document:
    shipped: dict[tuple[str, str], Row] = {}
    for stage in _SHIPPED_FIRST:
        for row in (row for row in found.checkpoints if row["stage"] == stage):
            shipped.setdefault((row["language"], row["recipe"]), row)
    languages, recipes = (sorted({arm[part] for arm in shipped}) for part in (0, 1))
    grid = [[language, *(_cell(shipped.get((language, recipe))) for recipe in recipes)] for language in languages]
    return [
        Section(
            "",
            [
                Paragraph(_lead(found.checkpoints, languages), "lead"),
                Table((["language", *recipes], grid), "grid"),
                Paragraph(_OF_THE_GRID, "legend"),
            ],
        ),
        Section(BASE_CHANGES, list(base_changes(found.base_changes))),
        Section("Every checkpoint", [_checkpoints(found.checkpoints)]),
    ]


def base_changes(rows: Sequence[Row]) -> Iterator[Block]:
    models: dict[tuple[str, str], dict[str, Row]] = {}
    for row in rows:
        models.setdefault((row["language"], model_name(row)), {})[row["figure"]] = row
    of_tasks = {f"{task}_score": (title, "z.2f") for task, title in TASKS.items()}
    for figures in (_FIGURES, of_tasks) if models else ():
        shown = {name: how for name, how in figures.items() if any(name in own for own in models.values())}
        cells = []
        for (language, name), own in models.items():
            first, changes = next(iter(own.values())), (_change(own.get(f), spec) for f, (_, spec) in shown.items())
            state = ["same" if first["same_weights"] else "new", first["readiness"] or "-"] * (figures is _FIGURES)
            cells.append([language, name, *state, *changes])
        headers = ["language", "model", *["weights", "readiness"] * (figures is _FIGURES)]
        yield from [Table(([*headers, *(title for title, _ in shown.values())], cells), "base-changes")] * bool(shown)
    yield Paragraph(_OF_BASE_CHANGES, "legend")


def _change(row: Row | None, spec: str) -> str:
    return " → ".join(_number(row[side], spec) for side in ("before", "after")) if row else "-"


def model_name(row: Row) -> str:
    return f"{row['recipe']} ({row['label'] or row['stage']})"


def _lead(rows: Sequence[Row], languages: Sequence[str]) -> str:
    ready = {row["language"] for row in rows if row["readiness"] == "ready" and (row["tokens_saved"] or 0) > 0}
    stale = sum(row["is_stale"] for row in rows)
    text = f"Languages with a model that is ready to use: {len(ready)} of {len(languages)}."
    return text + (f" Stale checkpoints: {stale} of {len(rows)}." if stale else "")


def _cell(row: Row | None) -> str:
    if not row:
        return "-"
    state = "tokenizer only" if row["stage"] == "tokenizer" else row["readiness"]
    marks = ["failed verdict"] * (row["verdict"] == "fail") + ["stale"] * row["is_stale"]
    figures = [f"{_number(row['tokens_saved'], '.0%')} saved", _speed(row)]
    return f"{state} " + (f"({', '.join(marks)}) " if marks else "") + " ".join(f"· {f}" for f in figures if f != "-")


def _checkpoints(rows: Sequence[Row]) -> Table:
    figures = {name: _FIGURES[name] for name in ("tokens_saved", "bpb_vs_base", "weakest_task_kept")}
    cells = [
        [
            row["language"],
            model_name(row),
            row["base_model"].rpartition("/")[2],
            *(_number(row[name], spec) for name, (_, spec) in figures.items()),
            _speed(row),
            row["verdict"],
            row["readiness"],
            row["stale_reason"] or "-",
        ]
        for row in rows
    ]
    titles = (title for title, _ in figures.values())
    return Table(
        (["language", "model", "base", *titles, "speed", "verdict", "readiness", "stale because of"], cells), "all"
    )


def _speed(row: Row) -> str:
    if row["speedup"]:
        return f"{row['speedup']:.2f}x"
    return f"~{row['estimated_speedup']:.2f}x" if row["estimated_speedup"] else "-"


def _number(value: float | None, spec: str) -> str:
    return "-" if value is None else format(value, spec)
