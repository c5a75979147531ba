"""A language's results side by side, but only those that share evaluation text, protocol and base."""

from dataclasses import asdict, dataclass, field
from typing import Any

from tokext_assets.config.project import BASE, Thresholds
from tokext_assets.metrics.intervals import Change
from tokext_assets.report import CAUTION, verdict
from tokext_assets.report.verdict import Check, Status
from tokext_assets.store.results import Record, same_tokenizer

FORMAT_VERSION = 1
POOR_START = 2.0
"""Held-out BPB, as a multiple of the base's. No threshold judges it, since training mends it, but it costs."""


@dataclass(frozen=True)
class ArmResults:
    method: str
    fertility: Record
    bpb: Record | None
    trained: list[Record]
    thresholds: Thresholds
    stale: list[str]


@dataclass(frozen=True)
class Row:
    method: str
    fertility: float
    bytes_per_token: float
    tokens: int
    parity: float | None
    tokens_vs_base: Change | None
    bpb: float | None
    bpb_vs_base: Change | None
    label: str | None = None
    """Of a checkpoint that the user pretrained."""


@dataclass
class Table:
    eval_set: str
    role: str
    base_model: str
    docs: int
    unspaced: bool
    fertility_key: str
    bpb_key: str | None
    protocol: dict[str, Any] | None
    rows: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class ArmSummary:
    method: str
    verdict: Status
    checks: list[Check]
    stale: list[str]
    tokens_spliced: int
    serving_gain_estimate: float | None
    reference_changed_share: float
    pretokenizer: dict[str, Any]
    budget_curve: list[dict[str, Any]]
    samples: list[dict[str, Any]]
    lineage: dict[str, str]


@dataclass(frozen=True)
class Comparison:
    language: str
    recommendation: verdict.Recommendation
    arms: list[ArmSummary]
    tables: list[Table]
    flags: list[str]
    caution: str = CAUTION

    def as_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}


def compare(language: str, arms: list[ArmResults]) -> Comparison:
    tables: list[Table] = []
    # Arms with BPB first, so that one without joins a table that is already there.
    for arm in sorted(arms, key=lambda arm: _current(arm, arm.bpb) is None):
        for counted in arm.fertility["sets"]:
            _place(tables, arm, counted, _current(arm, arm.bpb))
            for record in arm.trained:
                if _current(arm, record) and _scored(record, counted):
                    _place(tables, arm, counted, record)
    summaries = [_summary(arm) for arm in arms]
    candidates = [
        verdict.Candidate.of(arm.method, arm.fertility, arm.bpb)
        for arm, summary in zip(arms, summaries, strict=True)
        if summary.verdict == "pass" and arm.bpb
    ]
    tables.sort(key=lambda table: ["heldout", "extra", "reference"].index(table.role))
    return Comparison(language, verdict.recommend(candidates), summaries, tables, _flags(arms, tables))


def _current(arm: ArmResults, record: Record | None) -> Record | None:
    """A BPB record of an earlier tokenizer says nothing of this one."""
    return record if record and same_tokenizer(record, arm.fertility) else None


def _scored(record: Record | None, counted: Record) -> Record | None:
    sets = record["sets"] if record else ()
    return next((s for s in sets if (s["eval_set"], s["source"]) == (counted["eval_set"], counted["source"])), None)


def _place(tables: list[Table], arm: ArmResults, counted: Record, record: Record | None) -> None:
    scored = _scored(record, counted)
    bpb_key = scored["comparison_key"] if scored else None
    alike = (t for t in tables if (t.eval_set, t.fertility_key) == (counted["eval_set"], counted["comparison_key"]))
    table = next((t for t in alike if bpb_key in (None, t.bpb_key)), None)
    if table is None:
        protocol = scored and {key: scored["base"][key] for key in ("windows", "max_length", "num_docs", "num_bytes")}
        table = Table(
            eval_set=counted["eval_set"],
            role=counted["role"],
            base_model=arm.fertility["base_model"],
            docs=counted["base"]["docs"],
            unspaced=counted["unspaced"],
            fertility_key=counted["comparison_key"],
            bpb_key=bpb_key,
            protocol=protocol,
            rows=[_row(BASE, counted, scored, None)],
        )
        tables.append(table)
    table.rows.append(_row(arm.method, counted, scored, record["label"] if record else None))


def _row(method: str, counted: Record, scored: Record | None, label: str | None) -> Row:
    side = "base" if method == BASE else "arm"
    changes = [Change(**s["vs_base"]) if s and method != BASE else None for s in (counted, scored)]
    figures = {key: counted[side][key] for key in ("fertility", "bytes_per_token", "tokens", "parity")}
    bpb = scored[side]["bpb"] if scored else None
    return Row(method, **figures, tokens_vs_base=changes[0], bpb=bpb, bpb_vs_base=changes[1], label=label)


def _summary(arm: ArmResults) -> ArmSummary:
    fertility, bpb = arm.fertility, _current(arm, arm.bpb)
    checks = [*verdict.fertility_checks(fertility, arm.thresholds), verdict.reference_check(bpb, arm.thresholds)]
    newest = bpb or fertility
    lineage = {key: newest[key] for key in ("base_model", "run_id", "created_at")} | newest["fingerprints"]
    kept = ("tokens_spliced", "reference_changed_share", "pretokenizer", "budget_curve", "samples")
    return ArmSummary(
        arm.method,
        verdict.status_of(checks),
        checks,
        arm.stale,
        serving_gain_estimate=_serving_gain(fertility, bpb) if bpb else None,
        lineage=lineage | ({"engine": bpb["engine"]} if bpb else {}),
        **{key: fertility[key] for key in kept},
    )


def _serving_gain(fertility: Record, bpb: Record) -> float:
    """Text generated in a given time, against the base, if a token's cost follows the parameters that it passes."""
    base, own = (sum(s[side]["tokens"] for s in verdict.sets_of(fertility, "heldout")) for side in ("base", "arm"))
    parameters = bpb["parameters_per_token"]
    return round(base * parameters["base"] / (own * parameters["resized"]), 3)


def _flags(arms: list[ArmResults], tables: list[Table]) -> list[str]:
    flags = []
    if len({arm.fertility["tokens_spliced"] for arm in arms}) > 1:
        budgets = ", ".join(f"{arm.method} {arm.fertility['tokens_spliced']:,}" for arm in arms)
        flags.append(f"The arms' tokens_spliced differ ({budgets}), so they are not like for like.")
    names = [table.eval_set for table in tables]
    if apart := sorted({name for name in names if names.count(name) > 1}):
        flags.append(f"Results on {', '.join(apart)} are in separate tables: their text, protocol or base differs.")
    for arm in arms:
        if arm.stale:
            flags.append(f"{arm.method} is stale; changed since: {'; '.join(arm.stale)}.")
        for record in filter(None, [arm.bpb, *arm.trained]):
            name = f"{arm.method}'s {record['label'] or 'BPB'}"
            if not _current(arm, record):
                flags.append(f"{name} is stale, and left out: it was measured with an earlier tokenizer.")
            elif any(s["base"]["dtype"] != s["arm"]["dtype"] for s in record["sets"]):
                flags.append(f"{name} and the base's were computed in different dtypes. Set bpb.dtype.")
        bpb = _current(arm, arm.bpb)
        for scored in verdict.sets_of(bpb, "heldout") if bpb else ():
            if (ratio := 1 + scored["vs_base"]["value"]) > POOR_START:
                start = f"{arm.method} starts at {ratio:.1f} times the base's BPB on {scored['eval_set']}"
                flags.append(f"{start}. init.method=refine starts closer.")
        for counted in arm.fertility["sets"]:
            if counted["overlapping_docs"]:
                share = f"{counted['overlapping_docs']:,} of {counted['arm']['docs']:,} documents"
                flags.append(f"{counted['eval_set']} overlaps the training text in {share}, which flatters the arms.")
            if counted["bundled"]:
                flags.append("The reference text is only the small bundled English sample. Set reference_corpus.")
    return list(dict.fromkeys(flags))
