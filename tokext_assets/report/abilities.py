"""The sections on abilities and on replies."""

from collections.abc import Iterator, Mapping, Sequence

from tokext_assets.evaluation.abilities.findings import (
    BITS,
    FAULTS,
    PROBES,
    REPLY_BITS,
    SAVING,
    SCORE,
    TASKS,
    Answer,
    Count,
    Exchange,
    Finding,
    Replies,
)
from tokext_assets.evaluation.readiness import check_name, title_of
from tokext_assets.evaluation.results import AbilityRecord
from tokext_assets.evaluation.statistics import Change
from tokext_assets.evaluation.verdict import Check
from tokext_assets.report.document import Block, Bullets, Dialogues, Paragraph, Reply, Section, Table
from tokext_assets.report.tables import interval_text

Named = Sequence[tuple[str, AbilityRecord]]
"""Records, each with the name of its arm or scored checkpoint."""
EXAMPLES, PROMPT_CHARS = 3, 400
_MEASURES = {
    SCORE: "score",
    BITS: "bits",
    REPLY_BITS: "bits of the base's replies",
    SAVING: "saving achieved",
    **FAULTS,
}
_OUTCOMES = {True: "pass", False: "fail", None: "unknown"}
_LEGEND = (
    "Each row is a paired test on the same items. A score is chrF, bits spared or right answers, above chance. "
    "Bits count every spelling of a text. A fault is a share of replies. Intervals hold with 95% confidence, "
    "however early sampling stopped."
)


def section(records: Named, checks: Mapping[str, Sequence[Check]] = {}) -> Section:
    """Every row compares with its own base, so models need not share one. `checks` are by name too."""
    blocks: list[Block] = [Paragraph(_LEGEND, "legend")]
    for name, record in records:
        blocks += _of_findings(name, record, {check.name: check.passed for check in checks.get(name, ())})
    probes = [
        [
            s.eval_set,
            name,
            *(interval_text(s.ratios.get(probe), ".2f") for probe in PROBES),
            interval_text(s.agreement, ".0%"),
        ]
        for name, record in records
        for s in record.sets
    ]
    replies = [
        [
            text,
            name,
            _beside(found.right),
            *(_beside(found.faults[fault]) if fault in found.faults else "-" for fault in FAULTS),
        ]
        for name, record in records
        for text, found in _replies(record)
    ]
    benchmarks = [
        [f"{b.task}/{b.metric}", name, f"{b.base:.3f}", f"{b.arm:.3f}", interval_text(b.difference, "+.3f")]
        for name, record in records
        for b in record.benchmarks
    ]
    tables = {
        "Probes: bits as a ratio to the base's": (["text", "method", *PROBES.values(), "agreement"], probes),
        "All replies, with the base's count in brackets": (["text", "method", "right", *FAULTS.values()], replies),
        "lm-eval": (["task", "method", "base", "score", "difference (95%)"], benchmarks),
    }
    blocks += [Table((headers, sorted(rows)), "abilities", title) for title, (headers, rows) in tables.items() if rows]
    return Section("Abilities", blocks)


def replies_section(records: Named) -> Section:
    shown = [(name, examples_of(record)[:EXAMPLES]) for name, record in records]
    blocks = [dialogues(name, examples, f"What the base and {name} wrote") for name, examples in shown if examples]
    return Section("Replies", blocks, is_private=True)


def examples_of(record: AbilityRecord) -> list[Exchange]:
    """What the base could do and the arm cannot comes first."""
    examples = [example for _, replies in _replies(record) for example in replies.examples]
    return sorted(examples, key=lambda example: (not example.is_lost, not example.has_new_fault))


def dialogues(name: str, examples: Sequence[Exchange], title: str = "") -> Dialogues:
    def reply(who: str, answer: Answer, is_lost: bool) -> Reply:
        return Reply(who, _grade(answer), not (answer.faults or answer.right is False or is_lost), answer.text)

    def shortened(text: str) -> str:
        return text if len(text) <= PROMPT_CHARS else f"{text[: PROMPT_CHARS // 2]} … {text[-PROMPT_CHARS // 2 :]}"

    rows = [(shortened(e.prompt), [reply("base", e.base, False), reply(name, e.arm, e.is_lost)]) for e in examples]
    return Dialogues(rows, title)


def _of_findings(name: str, record: AbilityRecord, passed: Mapping[str, bool | None]) -> Iterator[Block]:
    groups = [*((s.eval_set, title_of(s), s.findings) for s in record.sets), ("own", "your tests", record.own_findings)]
    rows, left_out = [], dict[tuple[str, str], dict[str, None]]()
    for eval_set, title, findings in groups:
        for found in sorted(findings, key=lambda each: list(_MEASURES).index(each.measure)):
            if not found.left_out:
                outcome = [_OUTCOMES[passed.get(check_name(eval_set, found))]] if passed else []
                rows.append([title, TASKS[found.task], _MEASURES[found.measure], *_figures(found), *outcome])
            else:
                what = TASKS[found.task] + ("" if found.measure == SCORE else f" ({_MEASURES[found.measure]})")
                left_out.setdefault((title, found.left_out), {})[what] = None
    headers = ["text", "task", "measure", "items", "base", "model", "against the base", *["outcome"] * bool(passed)]
    if rows:
        runtime = " In llama.cpp: {type}, against the base {base}.".format(**record.gguf) if record.gguf else ""
        yield Table(
            (headers, rows),
            "findings",
            f"{name}, task by task. A long prompt has {record.long_tokens:,} tokens.{runtime}",
        )
    if left_out:
        lines = [f"Left out for {title}, since {why}: {', '.join(tasks)}." for (title, why), tasks in left_out.items()]
        yield Bullets(lines, "left-out")


def _figures(found: Finding) -> list[str]:
    is_share, estimate = found.measure in (SCORE, *FAULTS), found.estimate
    means = ["-" if mean is None else format(mean, ".1%" if is_share else ".1f") for mean in (found.base, found.arm)]
    change: Change | None = estimate.interval if estimate else None
    if change and found.measure in (BITS, REPLY_BITS):
        change = change.plus(-1)
    spec = ".1%" if found.measure in (SCORE, SAVING) else "+.1%"
    return [f"{estimate.items:,}" if estimate else "-", *means, interval_text(change, spec)]


def _grade(answer: Answer) -> str:
    words = {True: ["right"], False: ["wrong answer"], None: []}[answer.right]
    score = [f"score {answer.score:.0%}"] if answer.score is not None and answer.right is None else []
    return ", ".join([*words, *score, *map(FAULTS.__getitem__, answer.faults)]) or "no fault"


def _replies(record: AbilityRecord) -> Iterator[tuple[str, Replies]]:
    yield from [("your tests", record.prompts)] if record.prompts else []
    yield from ((scored.eval_set, scored.generation) for scored in record.sets if scored.generation)


def _beside(count: Count) -> str:
    return f"{count.arm} of {count.of} ({count.base})"
