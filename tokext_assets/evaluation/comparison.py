"""A language's results side by side, but only those that share evaluation text, protocol and base."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from statistics import fmean
from typing import Any, get_args

from pydantic_core import to_jsonable_python

from tokext_assets.config.project import BASE
from tokext_assets.config.recipe import Thresholds
from tokext_assets.evaluation import readiness, speed, verdict
from tokext_assets.evaluation.advice import CAUTION
from tokext_assets.evaluation.arm_results import QUANTISED, ArmResults, name_of
from tokext_assets.evaluation.flags import flags_of
from tokext_assets.evaluation.metric import Metric
from tokext_assets.evaluation.readiness import Readiness
from tokext_assets.evaluation.results import (
    AbilityRecord,
    BpbRecord,
    CountedSet,
    FertilityRecord,
    Record,
    Role,
    ScoredSet,
    weights_key,
)
from tokext_assets.evaluation.statistics import Change
from tokext_assets.evaluation.verdict import Check, Status

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Row:
    method: str
    figures: dict[str, Any]
    """Each metric's compared figures, and its `Change` from the base. None where it was not measured."""
    label: str | None = None
    """Of a checkpoint that the user pretrained."""


@dataclass
class ComparisonTable:
    eval_set: str
    role: str
    base_model: str
    docs: int
    unspaced: bool
    keys: dict[str, str]
    """The `comparison_key` of each metric that it shows."""
    protocol: dict[str, Any] | None
    rows: list[Row] = field(default_factory=list)


@dataclass(frozen=True)
class Judgement:
    verdict: Status
    checks: list[Check]
    readiness: Readiness
    readiness_reason: str
    """A sentence, which names what falls short."""
    readiness_checks: list[Check]
    abilities: AbilityRecord | None
    changed_since: list[str]
    """Why this checkpoint's own figures are stale. Empty if they are not."""
    result_id: str | None
    """Of its BPB or, failing that, its abilities or its tokenizer's fertility. None until it is scored."""


@dataclass(frozen=True)
class ScoredCheckpoint(Judgement):
    label: str


@dataclass(frozen=True)
class TrainedCheckpoint(ScoredCheckpoint):
    training: dict[str, Any] | None
    """Its `adapt_report.json`. None until it is scored."""


@dataclass(frozen=True)
class ArmSummary(Judgement):
    """The verdict is always that of the resized checkpoint. The rest is of the adapted one, where the arm has one."""

    method: str
    stale: list[str]
    """Why any stage that its settings ask for is."""
    removed: bool
    """Whether its recipe is gone, so that no run would build it again."""
    scored_checkpoints: list[ScoredCheckpoint]
    resized: Judgement | None = None
    """Only beside `adapted`."""
    adapted: TrainedCheckpoint | None = None
    control: TrainedCheckpoint | None = None
    quantised: ScoredCheckpoint | None = None
    """Its quantised GGUF, against the base under the same quantisation."""
    tokens_spliced: int | None = None
    cost_per_token: float | None = None
    """The parameters that a token passes, over the base's."""
    serving_gain_estimate: float | None = None
    serving_gain: dict[str, Any] | None = None
    """As timed: characters of the language written a second, over the base's, with its interval."""
    serving: dict[str, Any] | None = None
    reference_changed_share: float | None = None
    reference_changed_tokens: float | None = None
    freed: dict[str, Any] | None = None
    own_tokens: dict[str, Any] | None = None
    pretokenizer: dict[str, Any] = field(default_factory=dict)
    budget_curve: list[dict[str, Any]] = field(default_factory=list)
    samples: list[dict[str, Any]] = field(default_factory=list)
    lineage: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Overview:
    """Rows of the warehouse's views of these names."""

    checkpoints: Sequence[dict[str, Any]] = ()
    base_changes: Sequence[dict[str, Any]] = ()

    def of(self, recipe_names: Sequence[str]) -> "Overview":
        return Overview(*([row for row in rows if row["recipe"] in recipe_names] for rows in vars(self).values()))

    def as_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION} | to_jsonable_python(self)


@dataclass(frozen=True)
class Comparison:
    language: str
    recommendation: verdict.Recommendation
    arms: list[ArmSummary]
    tables: list[ComparisonTable]
    flags: list[str]
    metrics: Sequence[Metric]
    caution: str = CAUTION
    overview: Overview = Overview()

    def judgements(self) -> Iterator[tuple[str, ArmSummary, Judgement]]:
        """Each arm's start, then the checkpoints that were trained from it, with their names."""
        has_models = self.has_models()
        for arm in self.arms:
            yield arm.method, arm, arm.resized or arm
            later = [arm.adapted, arm.quantised, arm.control, *arm.scored_checkpoints] if has_models else []
            for scored in filter(None, later):
                yield name_of(arm.method, scored.label), arm, scored

    def has_models(self) -> bool:
        """False while only tokenizers have been measured."""
        return any(arm.abilities or arm.scored_checkpoints for arm in self.arms) or any(t.protocol for t in self.tables)

    def trainings(self) -> dict[str, dict[str, Any]]:
        """The report of each, by name."""
        return {name: report for name, _, judged in self.judgements() if (report := getattr(judged, "training", None))}

    def as_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "language": self.language,
            "recommendation": asdict(self.recommendation),
            "arms": [{"method": arm.method} | _plain(arm) for arm in self.arms],
            "tables": list(map(self._flat, self.tables)),
            "flags": self.flags,
            "caution": self.caution,
        } | self.overview.as_dict()

    def _flat(self, table: ComparisonTable) -> dict[str, Any]:
        tree = asdict(table)
        keys = tree.pop("keys")
        rows = [{"method": row["method"], **row["figures"], "label": row["label"]} for row in tree.pop("rows")]
        return tree | {f"{metric.name}_key": keys.get(metric.name) for metric in self.metrics} | {"rows": rows}


def _plain(summary: Any) -> dict[str, Any]:
    def tree(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value.findings() if isinstance(value, AbilityRecord) else value for name, value in fields}

    return asdict(summary, dict_factory=tree)


def compare(language: str, arms: list[ArmResults], metrics: Sequence[Metric], problems: Sequence[str]) -> Comparison:
    tables: list[ComparisonTable] = []
    # Arms with the most reports first, so that one with fewer joins a table that is already there.
    for arm in sorted(arms, key=lambda arm: -len(arm.records)):
        for counted in arm.fertility.sets if arm.fertility else ():
            _place(tables, metrics, arm, counted, arm.records, None)
            for label, own in [*arm.trained_checkpoints().items(), *arm.scored_checkpoints().items()]:
                if {"fertility", "bpb"} <= own.keys() and _same_set(own["bpb"], counted):
                    _place(tables, metrics, arm, counted, own, label)
    summaries = [_summary(arm, metrics) for arm in arms]
    tables.sort(key=lambda table: get_args(Role).index(table.role))
    remedies = [f"{s.method}: {c.description}. {c.remedy}" for s in summaries for c in s.checks if c.remedy]
    flags = [*remedies, *flags_of(arms, [table.eval_set for table in tables], metrics), *problems]
    return Comparison(language, _recommendation(arms, summaries), summaries, tables, flags, metrics)


def _recommendation(arms: list[ArmResults], summaries: list[ArmSummary]) -> verdict.Recommendation:
    judged = [(arm, summary) for arm, summary in zip(arms, summaries, strict=True) if not arm.is_removed]
    if judged and not any(arm.stale or arm.bpb or summary.verdict == "fail" for arm, summary in judged):
        return verdict.NOT_YET
    candidates = [
        verdict.Candidate.of(arm.recipe_name, arm.fertility, arm.bpb, arm.records.get("adapted_bpb"))
        for arm, summary in judged
        if summary.verdict == "pass" and arm.fertility and arm.bpb
    ]
    best = verdict.recommend(candidates, [arm.recipe_name for arm, _ in judged if arm.stale])
    if taken := next((summary for summary in summaries if summary.method == best.method), None):
        return replace(
            best,
            reason=f"{best.reason} {readiness.next_step((taken.quantised or taken).readiness, bool(taken.adapted))}",
        )
    return best


def _same_set(record: Record, counted: CountedSet) -> ScoredSet[Any] | None:
    return next((s for s in record.sets if (s.eval_set, s.source) == (counted.eval_set, counted.source)), None)


def _place(
    tables: list[ComparisonTable],
    metrics: Sequence[Metric],
    arm: ArmResults,
    counted: CountedSet,
    records: dict[str, Record],
    label: str | None,
) -> None:
    in_tables = (metric.name for metric in metrics if metric.name in records)
    scored = {name: found for name in in_tables if (found := _same_set(records[name], counted))}
    keys = {name: found.comparison_key for name, found in scored.items()}
    table = next((t for t in tables if t.eval_set == counted.eval_set and keys.items() <= t.keys.items()), None)
    if table is None:
        shown = ("windows", "max_length", "num_docs", "num_bytes")
        protocol = {key: getattr(scored["bpb"].base, key) for key in shown} if "bpb" in scored else None
        base_model, base = records["fertility"].base_model, Row(BASE, _figures(metrics, scored, of_base=True))
        table = ComparisonTable(
            counted.eval_set, counted.role, base_model, counted.base.docs, counted.unspaced, keys, protocol, [base]
        )
        tables.append(table)
    table.rows.append(Row(arm.recipe_name, _figures(metrics, scored, of_base=False), label))


def _figures(metrics: Sequence[Metric], scored: dict[str, ScoredSet[Any]], of_base: bool) -> dict[str, Any]:
    figures: dict[str, float | Change | None] = {}
    for metric in metrics:
        found = scored.get(metric.name)
        side = found and (found.base if of_base else found.arm)
        figures |= {figure.name: getattr(side, figure.name, None) for figure in metric.figures if figure.compared}
        figures[metric.change_key] = found.vs_base if found and not of_base else None
    return figures


def _same_weights(one: Record, other: Record) -> bool:
    return weights_key(one.fingerprints) == weights_key(other.fingerprints)


def _judged(
    name: str,
    records: dict[str, Record],
    metrics: Sequence[Metric],
    thresholds: Thresholds | None,
    changes: list[str],
    inherited: Sequence[Check] | None = None,
    is_start: bool = False,
) -> dict[str, Any]:
    """The fields of a `Judgement`. A GGUF has `inherited` checks in place of BPB's."""
    checks = [check for metric in metrics for check in metric.checks(records.get(metric.name), thresholds)]
    abilities, bpb, stale = records.get("abilities"), records.get("bpb"), bool(changes)
    is_gguf = bool(getattr(abilities, "gguf", None))
    if not (is_gguf or (abilities and bpb and _same_weights(abilities, bpb))):
        abilities = None
    for_use = [
        *readiness.ability_checks(abilities, thresholds),
        *((inherited or ()) if is_gguf or inherited is not None else readiness.of_the_verdict(checks)),
    ]
    named = bpb or abilities or (records.get("fertility") if is_start else None)
    reason = readiness.sentence(name, for_use, stale) + readiness.of_a_new_base(abilities, for_use, stale)
    return {
        "verdict": verdict.status_of(checks, stale),
        "checks": checks,
        "readiness": readiness.readiness_of(for_use, stale),
        "readiness_reason": reason,
        "readiness_checks": for_use,
        "abilities": abilities,
        "changed_since": changes,
        "result_id": named.result_id if named else None,
    }


def _summary(arm: ArmResults, metrics: Sequence[Metric]) -> ArmSummary:
    of_scored = [metric for metric in metrics if metric.name in ("fertility", "bpb")]

    def judgement(label: str | None, records: dict[str, Record]) -> dict[str, Any]:
        name, changes = name_of(arm.recipe_name, label), arm.stale_by_row.get(label, [])
        return _judged(name, records, of_scored if label else metrics, arm.thresholds, changes, is_start=not label)

    scored = [ScoredCheckpoint(**judgement(label, own), label=label) for label, own in arm.scored_checkpoints().items()]
    common = judgement(None, arm.records)
    for label, own in arm.trained_checkpoints().items():
        judged = judgement(label, own)
        if label == "adapted_checkpoint":
            of_use = {key: value for key, value in judged.items() if key not in ("verdict", "checks")}
            common |= {"resized": Judgement(**common)} | of_use
        training = getattr(own.get("bpb"), "training", None)
        common[label.removesuffix("_checkpoint")] = TrainedCheckpoint(**judged, label=label, training=training)
    if (quantised := arm.records.get("gguf_abilities")) or arm.is_quantised:
        is_of_start = quantised and "resized" in common and "trained_weights" not in quantised.fingerprints
        inherited = _not_tested_again(vars(common["resized"]) if is_of_start else common, is_judged=bool(quantised))
        name, own = name_of(arm.recipe_name, QUANTISED), {"abilities": quantised} if quantised else {}
        judged = _judged(name, own, of_scored, arm.thresholds, arm.stale_by_row.get(QUANTISED, []), inherited)
        common["quantised"] = ScoredCheckpoint(**judged, label=QUANTISED)
    common |= {"method": arm.recipe_name, "stale": arm.stale, "removed": arm.is_removed, "scored_checkpoints": scored}
    fertility, bpb = arm.fertility, arm.bpb
    if not fertility:
        return ArmSummary(**common)
    newest = bpb or fertility
    lineage = {"base_model": newest.base_model, "run_id": newest.run_id, "created_at": newest.time}
    kept = ("tokens_spliced", "reference_changed_share", "pretokenizer", "budget_curve", "samples")
    newer = ("reference_changed_tokens", "freed", "own_tokens")
    return ArmSummary(
        **common,
        serving_gain_estimate=_serving_gain(fertility, bpb) if bpb else None,
        cost_per_token=bpb.parameters_per_token["resized"] / bpb.parameters_per_token["base"] if bpb else None,
        serving_gain=speed.gain(timed) if (timed := arm.serving) else None,
        serving=timed,
        lineage=lineage | newest.fingerprints | ({"engine": bpb.engine} if bpb else {}),
        **{key: getattr(fertility, key) for key in (*kept, *newer)},
    )


def _not_tested_again(of_checkpoint: dict[str, Any], is_judged: bool) -> list[Check]:
    """Of a checkpoint's checks, those that stand for its GGUF: BPB and lm-eval or, until it is judged, any failure."""
    benchmarks = of_checkpoint["abilities"].benchmarks if of_checkpoint["abilities"] else []
    names = {"reference_bpb", "earlier_bpb", *(f"{each.task}/{each.metric}" for each in benchmarks)}
    checks = of_checkpoint["readiness_checks"]
    return [check for check in checks if (check.name in names if is_judged else check.passed is False)]


def _serving_gain(fertility: FertilityRecord, bpb: BpbRecord) -> float:
    """Text generated in a given time, against the base, if a token's cost follows the parameters that it passes."""
    heldout = [counted for counted in fertility.sets if counted.role == "heldout"]
    written = [[getattr(side, "completion_tokens", None) or side.tokens for side in (s.base, s.arm)] for s in heldout]
    share = fmean([own / base for base, own in written], [counted.weight for counted in heldout])
    return round(bpb.parameters_per_token["base"] / (share * bpb.parameters_per_token["resized"]), 3)
