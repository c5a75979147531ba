"""Whether a checkpoint can be used as it is. The verdict says only whether an arm is worth training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tokext_assets.config.recipe import Thresholds
from tokext_assets.evaluation.abilities.findings import (
    BITS,
    FAULTS,
    PROBES,
    REPLY_BITS,
    SAVING,
    SCORE,
    SCORED_TASKS,
    TASKS,
    Benchmark,
    Finding,
)
from tokext_assets.evaluation.abilities.margins import limit_of
from tokext_assets.evaluation.metric import Metric, decimals_apart
from tokext_assets.evaluation.results import TRAINED_ON, AbilityRecord, AbilitySet, Record
from tokext_assets.evaluation.sequential import Estimate
from tokext_assets.evaluation.tables import CHANGE, Figure
from tokext_assets.evaluation.verdict import Check, status_of

Readiness = Literal["ready", "needs_training", "unknown"]
ABILITIES_KEPT = "abilities_kept"
REASONS_GIVEN = 2
_BY_STATUS: dict[str, Readiness] = {"pass": "ready", "fail": "needs_training", "incomplete": "unknown"}
_WORDINGS = {
    SCORE: "{what} keeps {value} of the base's score",
    BITS: "{what} takes {value} bits",
    REPLY_BITS: "{what} takes {value} bits for the base's replies",
    SAVING: "{what} achieve {value} of the tokenizer's saving",
    **{
        fault: f"{{what}} have the fault '{title}' at a rate of {{value}} against the base's"
        for fault, title in FAULTS.items()
    },
}
_OF_A_FAULT = {"wrong_language": "keeping to the language", "loops": "avoiding loops", "never_stops": "ending a reply"}
_OF_A_FAULT |= {
    "too_short": "replying in full",
    "broken_utf8": "writing whole characters",
    SAVING: "writing the new tokens",
}


@dataclass(frozen=True, kw_only=True)
class AbilityMetric(Metric):
    name: str = "abilities"
    title: str = "abilities"
    change_in: str = "context"
    in_verdict: bool = False
    other_kinds: Sequence[str] = ("trained_abilities",)
    figures: Sequence[Figure] = (
        *(Figure(f"{probe}_bpb") for probe in ("context", "alone", "copy", "lookup")),
        *(Figure(f"{probe}_ratio") for probe in PROBES),
        Figure("agreement_share"),
        *(Figure(name, int) for name in ("tasks", "tasks_right", "replies", "faulty_replies")),
        *CHANGE,
        *(Figure(name, str) for name in ("dtype", "label")),
        *(Figure(f"{task}_score") for task in SCORED_TASKS),
    )

    def check_descriptions(self) -> dict[str, str]:
        return {ABILITIES_KEPT: "Against the thresholds of readiness in tokext.yaml."}

    def checks(self, record: Record | None, thresholds: Thresholds | None) -> list[Check]:
        """As one check, since which there are depends on the record."""
        checks = ability_checks(record, thresholds)
        readiness = readiness_of(checks, stale=False)
        passed = None if readiness == "unknown" else readiness == "ready"
        return [Check(ABILITIES_KEPT, None, None, passed, sentence("The checkpoint", checks, stale=False))]


def readiness_of(checks: Sequence[Check], stale: bool) -> Readiness:
    return _BY_STATUS[status_of(checks, stale)]


def sentence(name: str, checks: Sequence[Check], stale: bool) -> str:
    def listed(outcome: bool | None, others: str) -> str:
        own = [check for check in checks if check.passed is outcome]
        # What would take most items decides when the judgement can end.
        own.sort(key=lambda check: (bool(check.ability), -(check.more_items or 0)))
        given = [*dict.fromkeys(check.description for check in own[:REASONS_GIVEN])]
        rest = [*dict.fromkeys(check.ability or check.description for check in own[REASONS_GIVEN:])]
        rest = [ability for ability in rest if ability not in (check.ability for check in own[:REASONS_GIVEN])]
        if outcome is None and len(rest) > 2 * REASONS_GIVEN:
            rest = [f"{len(rest)} other tests"]
        return "; ".join(given) + (f". {others}: {', '.join(rest)}" if rest else "")

    readiness = readiness_of(checks, stale)
    if readiness == "needs_training":
        return f"{name} needs training before it is used: {listed(False, 'It also falls short in')}."
    if readiness == "unknown":
        reasons = filter(None, ["its results are stale" if stale else "", listed(None, "Also undecided")])
        return f"{name} is not known to be ready: {'; '.join(reasons)}."
    return f"{name} is ready to use: every interval is within its margin of the base."


def of_a_new_base(record: Record | None, checks: Sequence[Check], stale: bool) -> str:
    """Follows `sentence`, for weights that were trained on another base than the one that they were judged against."""
    if not (record and TRAINED_ON in record.fingerprints):
        return ""
    outcome = {"ready": "still holds up", "needs_training": "does not hold up", "unknown": "is not known to hold up"}
    return f" It was trained on an earlier base, and {outcome[readiness_of(checks, stale)]} against the new one."


def training_advice(readiness: str, is_trained: bool) -> list[str]:
    """A sentence, if it needs training."""
    how = "a higher adapt.tokens" if is_trained else "adapt.tokens=auto"
    advice = f"It is not ready to use. To train it, run again with {how}. --dry-run estimates the time."
    return [advice] if readiness == "needs_training" else []


def next_step(readiness: Readiness, is_trained: bool) -> str:
    if advice := training_advice(readiness, is_trained):
        return advice[0]
    return "It is ready to use." if readiness == "ready" else "It is not yet known to be ready to use."


def of_the_verdict(checks: Sequence[Check]) -> Iterator[Check]:
    """Those of its checks that readiness shares. Here a figure fails only with all its interval."""
    for check in (check for check in checks if check.name in ("reference_bpb", "earlier_bpb")):
        ability = "predicting long texts" if check.interval else None
        if check.passed is False and check.interval and check.interval.clears(check.threshold or 0, False) is None:
            description = f"{check.description}, but its interval reaches back within that: raise bpb.max_bytes"
            yield replace(check, passed=None, description=description, ability=ability)
        else:
            yield replace(check, ability=ability)


def ability_checks(record: Record | None, thresholds: Thresholds | None) -> list[Check]:
    def unknown(reason: str) -> Check:
        return Check("abilities", None, None, None, reason)

    if not isinstance(record, AbilityRecord):
        return [unknown("its abilities were not measured")]
    if thresholds is None:
        return [unknown("the thresholds cannot be read")]
    if any(not scored.findings for scored in record.sets):
        return [unknown("an earlier release measured it, on too few items: run or score it again")]
    checks = list(map(unknown, record.unmeasured))
    checks += [
        unknown(f"the base can do no task in {language}, and bits alone are no proof: give abilities.prompts in it")
        for language in _without_a_task(record)
    ]
    named = [(scored.eval_set, title_of(scored), str(scored.role), scored.findings) for scored in record.sets]
    named.append(("own", "", "own", record.own_findings))
    found = [(name, title, role, each) for name, title, role, own in named for each in own if not each.left_out]
    for name, title, role, finding in sorted(found, key=lambda each: each[-1].measure != SCORE):
        checks.append(_of_finding(name, title, finding, *limit_of(finding, role, thresholds)))
    return checks + [_of_benchmark(benchmark, thresholds) for benchmark in record.benchmarks]


def title_of(scored: AbilitySet) -> str:
    is_plain = scored.eval_set in ("heldout", "reference") and scored.eval_language != "reference"
    return scored.eval_language if is_plain else scored.eval_set


def check_name(eval_set: str, found: Finding) -> str:
    return f"{eval_set}/{found.task}" + ("" if found.measure == BITS else f"_{found.measure}")


def _without_a_task(record: AbilityRecord) -> list[str]:
    def has_task(findings: Sequence[Finding]) -> bool:
        return any(each.measure == SCORE and not each.left_out for each in findings)

    tested = {scored.eval_language for scored in record.sets if has_task(scored.findings)}
    languages = dict.fromkeys(scored.eval_language for scored in record.sets if scored.role == "heldout")
    return [language for language in languages if language not in (*tested, *record.own_languages)]


def _of_finding(eval_set: str, title: str, found: Finding, limit: float, at_least: bool) -> Check:
    name, what = check_name(eval_set, found), TASKS[found.task] + (f" ({title})" if title else "")
    wording = _WORDINGS[found.measure].replace("{what}", what)
    check = _of_estimate(name, wording, found.estimate, limit, at_least, found.measure, found.remedy)
    return replace(check, ability=_OF_A_FAULT.get(found.measure, TASKS[found.task]) + (f" ({title})" if title else ""))


def _of_estimate(
    name: str, wording: str, estimate: Estimate | None, limit: float, at_least: bool, measure: str, remedy: str | None
) -> Check:
    remedy = remedy or "raise abilities.minutes, and run again"  # It was decided under other thresholds.
    if not estimate:
        return Check(name, None, limit, None, f"{name} has too few items to be judged: {remedy}")
    interval, origin = estimate.interval, 1 if measure in (BITS, REPLY_BITS) else 0
    figures = [None if each is None else each - origin for each in (interval.value, interval.low, interval.high)]
    spec = f"{'' if at_least else '+'}.{decimals_apart(limit - origin, *figures, least=0)}%"
    value, low, high = (None if each is None else format(each, spec) for each in figures)
    margin = f"{'at least' if at_least else 'at most'} {100 * (limit - origin):{'' if at_least else '+'}g}%"
    description = f"{wording.replace('{value}', str(value))} ({f'{low} to {high}; ' if low else ''}{margin})"
    if (passed := interval.clears(limit, at_least)) is not None:
        return Check(name, interval.value, limit, passed, description, interval=interval)
    more = estimate.items_to_decide(limit)
    needed = (
        f"about {float(f'{more:.2g}'):,.0f} more items would decide"
        if more
        else "it is too near that for any number of items to decide"
    )
    description += f", and {needed}" + (f": {remedy}" if more else "")
    return Check(name, interval.value, limit, None, description, interval=interval, more_items=more)


def _of_benchmark(benchmark: Benchmark, thresholds: Thresholds) -> Check:
    """It may be worse than the base by the share that `min_tasks_ratio` allows, whichever way the metric points."""
    name, base, arm = f"{benchmark.task}/{benchmark.metric}", benchmark.base, benchmark.arm
    at_least, allowed = benchmark.higher_is_better, 1 - thresholds.min_tasks_ratio
    if benchmark.estimate:
        wording, measure = (
            f"{name} is {{value}} {'of' if at_least else 'against'} the base's",
            SCORE if at_least else BITS,
        )
        limit, remedy = 1 - allowed if at_least else 1 + allowed, "raise abilities.lm_eval_limit, or take a larger task"
        return replace(_of_estimate(name, wording, benchmark.estimate, limit, at_least, measure, remedy), ability=name)
    passed = (base - arm if at_least else arm - base) <= allowed * abs(base)
    description = f"{name} is {arm:.4g}, and the base's {base:.4g}"
    return Check(name, arm, thresholds.min_tasks_ratio, passed, description, ability=name)
