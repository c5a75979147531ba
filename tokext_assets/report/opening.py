"""How a report opens, for the person who decides: one sentence, one table by language, and what to do next."""

from collections.abc import Iterator
from typing import NamedTuple

from tokext_assets.evaluation import advice, speed
from tokext_assets.evaluation.abilities.findings import SCORE, TASKS
from tokext_assets.evaluation.arm_results import QUANTISED, name_of
from tokext_assets.evaluation.comparison import ArmSummary, Comparison, Judgement
from tokext_assets.evaluation.results import AbilitySet
from tokext_assets.evaluation.statistics import Change
from tokext_assets.report.document import Block, Bullets, Paragraph, Section, Table
from tokext_assets.report.tables import interval_text

ABILITIES_NAMED = 4
_HEADERS = ["model", "language", "speed", "tokens", "bits", "weakest task", "readiness"]
_LEGEND = (
    "All figures are against the base, the original model, with their intervals. Speed is text written in a given "
    "time; ~ marks an estimate from the tokens that the model wrote. Tokens are the cost of the same text. Bits are "
    "the loss in predicting it, where lower is better. The weakest task shows how much of the base's score it keeps."
)
_ADAPTED = "adapted_checkpoint"


class Shown(NamedTuple):
    arm: ArmSummary
    judged: Judgement
    label: str | None

    @property
    def name(self) -> str:
        return name_of(self.arm.method, self.label)


def usable_models(comparison: Comparison) -> list[Shown]:
    """The recommended arm's come first. A trained arm's start is no longer one of them."""
    arms = sorted(comparison.arms, key=lambda arm: (arm.method != comparison.recommendation.method, not arm.adapted))
    found = []
    for arm in arms:
        trained = arm.adapted if arm.adapted and arm.adapted.training else None  # It may only be asked for so far.
        found += [Shown(arm, each, each.label) for each in (arm.quantised, trained) if each]
        found += [] if trained else [Shown(arm, arm.resized or arm, None)]
        found += [Shown(arm, each, each.label) for each in arm.scored_checkpoints]
    return found


def opening(comparison: Comparison, main: Shown | None = None) -> Section:
    models = usable_models(comparison)
    main = main or models[0]
    ordered = [main, *(each for each in models if each.name != main.name)]
    rows = [row for each in ordered for row in _rows(comparison, each, with_reference=each is main)]
    kept = [n for n in range(len(_HEADERS)) if any(row[n] != "-" for row in rows)]
    table = Table(([_HEADERS[n] for n in kept], [[row[n] for n in kept] for row in rows]), "opening")
    blocks: list[Block] = [
        Paragraph(_sentence(comparison, main), "lead"),
        *[table] * bool(rows),
        Paragraph(_LEGEND, "legend"),
    ]
    steps = [main.judged.readiness_reason] if comparison.has_models() and main.judged.readiness != "ready" else []
    steps += _where_the_loss_lies(main)
    # The recommendation ends with the readiness of the arm as it would be shipped.
    is_shipped = (
        main.judged.readiness_reason == (main.arm.quantised or main.arm).readiness_reason
    ) or not comparison.has_models()
    steps += [comparison.recommendation.reason] if is_shipped and main.judged not in main.arm.scored_checkpoints else []
    return Section("", [*blocks, Bullets(steps, "next")])


def _sentence(comparison: Comparison, main: Shown) -> str:
    language, judged = comparison.language.capitalize(), main.judged
    changes = [change.value for _, _, role, change in _sets(comparison, main) if role == "heldout" and change]
    saving = (
        f"needs {-max(changes):.0%} fewer tokens for {language}"
        if changes and max(changes) <= -0.005
        else f"saves no tokens for {language}"
    )
    if not changes:
        saving = f"has no held-out {language} text to be measured on"
    if not comparison.has_models():
        return f"{main.name} {saving}; no model has been scored yet."
    if judged.readiness == "ready":
        return f"{main.name} {saving}, is as good as its base within every margin, and is ready to use."
    if judged.readiness == "unknown":
        return f"{main.name} {saving}, but it is not yet known whether it is as good as its base."
    failed = [*dict.fromkeys(check.ability or check.name for check in judged.readiness_checks if check.passed is False)]
    more = [f"{len(failed) - ABILITIES_NAMED} more"] if failed[ABILITIES_NAMED:] else []
    *others, last = [*failed[:ABILITIES_NAMED], *more]
    named = f"{', '.join(others)} and {last}" if others else last
    return f"{main.name} {saving}, but is not ready: it is worse than its base at {named}."


def _sets(comparison: Comparison, shown: Shown) -> Iterator[tuple[str, str, str, Change | None]]:
    """Each language's set, its title, its role, and the change in its tokens."""
    record, seen = shown.judged.abilities, set()
    gguf = record.gguf if record else None
    for table in (table for table in comparison.tables if table.role != "extra"):
        own = {row.label: row for row in table.rows[1:] if row.method == shown.arm.method}
        # A GGUF has no row of its own, and any other model's may be in another table than its arm's.
        row = own.get(None if gguf or shown.label == QUANTISED else shown.label)
        if row and table.eval_set not in seen:
            seen.add(table.eval_set)
            tokens = Change(0, None, None) if gguf and gguf["base"] != gguf["type"] else row.figures["tokens_vs_base"]
            yield (
                table.eval_set,
                comparison.language if table.eval_set == "heldout" else table.eval_set,
                table.role,
                tokens,
            )


def _rows(comparison: Comparison, shown: Shown, with_reference: bool) -> Iterator[list[str]]:
    record, judged = shown.judged.abilities, shown.judged
    for eval_set, title, role, tokens in _sets(comparison, shown):
        if role == "heldout" or with_reference:
            scored = next((each for each in record.sets if each.eval_set == eval_set), None) if record else None
            alike = (
                [each for each in record.sets if each.eval_language == scored.eval_language]
                if record and scored
                else []
            )
            yield [
                shown.name,
                title,
                _speed(shown, eval_set, scored),
                interval_text(tokens, "+.0%"),
                interval_text(scored.vs_base if scored else None, "+.1%"),
                _weakest(alike),
                judged.readiness + state_of(shown.arm, judged) if comparison.has_models() else "-",
            ]


def _speed(shown: Shown, eval_set: str, scored: AbilitySet | None) -> str:
    timed, stage = shown.arm.serving, {None: "resized", _ADAPTED: "adapted"}.get(shown.label)
    gguf = shown.judged.abilities.gguf if shown.judged.abilities else None
    is_this = timed and (
        timed["stage"] == stage or (shown.label == QUANTISED and gguf and gguf["type"] == timed["precision"])
    )
    if timed and is_this and (gain := speed.gain_on(timed, eval_set)):
        return interval_text(Change(**gain), ".2f", "x")
    if not (scored and (written := scored.writing_gain) and (cost := shown.arm.cost_per_token)):
        return "-"
    low, high = (None if end is None else end / cost for end in (written.low, written.high))
    return "~" + interval_text(Change(written.value / cost, low, high), ".2f", "x")


def _weakest(sets: list[AbilitySet]) -> str:
    found = (each for scored in sets for each in scored.findings if each.measure == SCORE and not each.left_out)
    kept = [(TASKS[each.task], each.estimate.interval) for each in found if each.estimate]
    if not kept:
        return "-"
    task, interval = min(kept, key=lambda each: each[1].value)
    return f"{task} {interval_text(interval, '.0%')}"


def _where_the_loss_lies(main: Shown) -> list[str]:
    if not (record := main.judged.abilities) or main.judged.readiness == "ready":
        return []
    parts = [scored.attribution for scored in record.sets if scored.role == "heldout" and scored.attribution]
    worst = sorted(parts, key=lambda each: sum(vars(each).values()))[-1:]
    return [advice.of_the_loss(each, is_trained=bool(main.label)) for each in worst]


def state_of(arm: ArmSummary, judged: Judgement) -> str:
    """What stands after one row's verdict."""
    return " (removed)" if arm.removed else " (stale)" if judged.changed_since else ""
