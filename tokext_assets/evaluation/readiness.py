"""Whether a checkpoint can be used as it is. The verdict says only whether an arm is worth training."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from tokext_assets.config.evaluation import RECALL_PROBES
from tokext_assets.config.recipe import Thresholds
from tokext_assets.evaluation.abilities.findings import FAULTS, PROBES, TERMS, Benchmark, Count, Replies
from tokext_assets.evaluation.metric import Metric, judged
from tokext_assets.evaluation.results import AbilityRecord, AbilitySet, Record
from tokext_assets.evaluation.tables import CHANGE, Figure
from tokext_assets.evaluation.verdict import Check, status_of

Readiness = Literal["ready", "needs_training", "unknown"]
ABILITIES_KEPT = "abilities_kept"
_BY_STATUS: dict[str, Readiness] = {"pass": "ready", "fail": "needs_training", "incomplete": "unknown"}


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
    def listed(outcome: bool | None) -> list[str]:
        return list(dict.fromkeys(check.description for check in checks if check.passed is outcome))

    readiness = readiness_of(checks, stale)
    if readiness == "needs_training":
        return f"{name} needs training before it is used: {'; '.join(listed(False))}."
    if readiness == "unknown":
        reasons = [*listed(None), "its results are stale"] if stale else listed(None)
        return f"{name} is not known to be ready: {'; '.join(reasons)}."
    return f"{name} is ready to use: it is within every threshold of its base, in both languages."


def training_advice(readiness: str, is_trained: bool) -> list[str]:
    """A sentence, if it needs training."""
    how = "a higher adapt.tokens" if is_trained else "adapt.tokens=auto"
    advice = f"It is not ready to use. To train it, run again with {how}. --dry-run estimates the time."
    return [advice] if readiness == "needs_training" else []


def next_step(readiness: Readiness, is_trained: bool) -> str:
    if advice := training_advice(readiness, is_trained):
        return advice[0]
    return "It is ready to use." if readiness == "ready" else "It is not yet known to be ready to use."


def ability_checks(record: Record | None, thresholds: Thresholds | None) -> list[Check]:
    if not isinstance(record, AbilityRecord):
        return [Check("abilities", None, None, None, "its abilities were not measured")]
    if thresholds is None:
        return [Check("abilities", None, None, None, "the thresholds cannot be read")]
    checks = [Check("abilities", None, None, None, reason) for reason in record.unmeasured]
    for scored in record.sets:
        checks += _of_probes(scored, thresholds)
        if replies := scored.generation:
            checks += _of_replies(scored.eval_set, replies, thresholds)
            if scored.role == "reference":
                limit = thresholds.max_language_slips_increase
                what = f"{scored.eval_set} replies switch to {record.language}"
                checks.append(_at_most(f"{scored.eval_set}/language", replies.faults["wrong_language"], limit, what))
    if record.prompts:
        checks += _of_replies("own", record.prompts, thresholds)
    return checks + [_of_benchmark(benchmark, thresholds) for benchmark in record.benchmarks]


def _of_probes(scored: AbilitySet, thresholds: Thresholds) -> Iterator[Check]:
    for probe in RECALL_PROBES if scored.eval_set == TERMS else PROBES:
        title = PROBES[probe]
        name, limit = f"{scored.eval_set}/{probe}", thresholds.of_probe(probe, scored.role in ("earlier", "reference"))
        if ratio := scored.ratios.get(probe):
            wording = f"the {title} probe on {scored.eval_set} has {ratio.value:.2f} times the base's loss"
            wording += f" (at most {limit:g})"
            yield judged(name, ratio, limit, wording, at_least=False, end_format=".2f", remedy="raise abilities.texts")
        else:
            yield Check(name, None, limit, None, f"the {title} probe could not be measured on {scored.eval_set}")


def _of_replies(name: str, replies: Replies, thresholds: Thresholds) -> Iterator[Check]:
    """Counts are judged without their intervals, which would need hundreds of prompts to clear a threshold."""
    if (right := replies.right).base:
        ratio, limit = right.arm / right.base, thresholds.min_tasks_ratio
        wording = f"it gets {right.arm} of {right.of} {name} tasks right, and the base {right.base}"
        yield Check(f"{name}/tasks", ratio, limit, ratio >= limit, wording)
    grown = ", ".join(FAULTS[fault] for fault, count in replies.faults.items() if count.arm > count.base)
    what = f"{name} replies have a fault{f' ({grown})' if grown else ''}"
    yield _at_most(f"{name}/faults", replies.faulty, thresholds.max_faulty_replies_increase, what)


def _at_most(name: str, count: Count, limit: float, what: str) -> Check:
    increase = (count.arm - count.base) / count.of
    return Check(
        name, increase, limit, increase <= limit, f"{count.arm} of {count.of} {what}, and {count.base} of the base's"
    )


def _of_benchmark(benchmark: Benchmark, thresholds: Thresholds) -> Check:
    """It may be worse than the base by the share that `min_tasks_ratio` allows, whichever way the metric points."""
    name, base, arm = f"{benchmark.task}/{benchmark.metric}", benchmark.base, benchmark.arm
    loss, allowed = base - arm if benchmark.higher_is_better else arm - base, 1 - thresholds.min_tasks_ratio
    passed = loss <= allowed * abs(base)
    return Check(name, arm, thresholds.min_tasks_ratio, passed, f"{name} is {arm:.3g}, and the base's {base:.3g}")
