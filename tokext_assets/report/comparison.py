"""A language's results side by side, but only those that share evaluation text, protocol and base."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, cast, get_args

from tokext_assets.config.project import BASE, Thresholds
from tokext_assets.metrics.intervals import Change
from tokext_assets.report import CAUTION, readiness, serving, verdict
from tokext_assets.report.metric import Metric
from tokext_assets.report.readiness import Readiness
from tokext_assets.report.step_text import Cells, freed_cells, freed_sentence, of_decomposed
from tokext_assets.report.verdict import Check, Status
from tokext_assets.store.records import (
    AbilityRecord,
    BpbRecord,
    CountedSet,
    FertilityRecord,
    LikelihoodRecord,
    Record,
    Role,
    ScoredSet,
    TrainedRecord,
    weights_key,
)

FORMAT_VERSION = 1
POOR_START = 2.0
"""Held-out BPB, as a multiple of the base's. No threshold judges it, since training mends it, but it costs."""


@dataclass(frozen=True)
class ArmResults:
    method: str
    records: dict[str, Record]
    """The latest of each report, all of one tokenizer."""
    superseded: list[Record]
    """Those of an earlier tokenizer."""
    trained: list[Record]
    """The latest of each kind, for each label that was given to `score`."""
    thresholds: Thresholds | None
    stale: list[str]
    stale_by_row: Mapping[str | None, list[str]] = field(default_factory=dict)
    """By a checkpoint's label, which is None for the resized one."""
    is_removed: bool = False
    warnings: Sequence[str] = ()
    training_stages: Sequence[str] = ()
    """Of `adapted` and `control`, those that it has built or is to build."""
    left_out: Mapping[str, list[str]] = field(default_factory=dict)
    """By asset, why what was built under other settings no longer counts."""

    @property
    def fertility(self) -> FertilityRecord | None:
        return cast(FertilityRecord | None, self.records.get("fertility"))

    @property
    def bpb(self) -> BpbRecord | None:
        return cast(BpbRecord | None, self.records.get("bpb"))

    @property
    def serving(self) -> dict[str, Any] | None:
        return serving.findings(self.records["serving"]) if "serving" in self.records else None

    def scored_checkpoints(self) -> dict[str, dict[str, Record]]:
        """By label: each one's own records, under the names of the reports."""
        found: dict[str, dict[str, Record]] = {}
        for record in filter(self.has_tokenizer_of, self.trained):
            if isinstance(record, TrainedRecord) and self.fertility:
                own = self.fertility.model_copy(update={"sets": record.counted} if record.counted else {})
                found[str(record.label)] = {"fertility": own, "bpb": record}
        for record in self.trained:
            if isinstance(record, AbilityRecord) and record.label in found:
                found[record.label]["abilities"] = record
        return found

    def trained_checkpoints(self) -> dict[str, dict[str, Record]]:
        """Likewise for those that tokext trained, by their assets' names."""
        found: dict[str, dict[str, Record]] = {}
        for stage in self.training_stages if self.fertility else ():
            own = {name: self.records.get(f"{stage}_{name}") for name in ("bpb", "abilities")}
            own["fertility"] = self.fertility if stage == "adapted" else _as_the_base(self.fertility)
            found[f"{stage}_checkpoint"] = {name: record for name, record in own.items() if record}
        return found

    def has_tokenizer_of(self, record: Record) -> bool:
        return bool(self.fertility and self.fertility.fingerprints["tokenizer"] == record.fingerprints["tokenizer"])


def with_sampled_reference(records: dict[str, Record]) -> dict[str, Record]:
    """Once a model is scored, the text that was sampled from its base takes the bundled sample's place throughout."""
    if not ((counted := getattr(records.get("bpb"), "sampled_reference", None)) and "fertility" in records):
        return records
    sets = [counted if each.bundled else each for each in records["fertility"].sets]
    return records | {"fertility": records["fertility"].model_copy(update={"sets": sets})}


def _as_the_base(record: Any) -> FertilityRecord:
    sets = [s.model_copy(update={"arm": s.base, "vs_base": Change(0, None, None)}) for s in record.sets]
    return record.model_copy(update={"sets": sets})


@dataclass(frozen=True)
class Row:
    method: str
    figures: dict[str, Any]
    """Each metric's compared figures, and its `Change` from the base. None where it was not measured."""
    label: str | None = None
    """Of a checkpoint that the user pretrained."""


@dataclass
class Table:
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
    tokens_spliced: int | None = None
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
class Comparison:
    language: str
    recommendation: verdict.Recommendation
    arms: list[ArmSummary]
    tables: list[Table]
    flags: list[str]
    metrics: Sequence[Metric]
    caution: str = CAUTION

    def judgements(self) -> Iterator[tuple[str, ArmSummary, Judgement]]:
        """Each arm's start, then the checkpoints that were trained from it, with their names."""
        has_models = self.has_models()
        for arm in self.arms:
            yield arm.method, arm, arm.resized or arm
            later = [arm.adapted, arm.control, *arm.scored_checkpoints] if has_models else []
            for scored in filter(None, later):
                yield name_of(arm.method, scored.label), arm, scored

    def has_models(self) -> bool:
        """False while only tokenizers have been measured."""
        return any(arm.abilities or arm.scored_checkpoints for arm in self.arms) or any(t.protocol for t in self.tables)

    def trainings(self) -> dict[str, dict[str, Any]]:
        """The report of each, by name."""
        return {name: report for name, _, judged in self.judgements() if (report := getattr(judged, "training", None))}

    def timings(self) -> list[tuple[str, Cells]]:
        """A title and a table for each arm that was timed."""
        return [(serving.title_of(a.method, a.serving), serving.cells_of(a.serving)) for a in self.arms if a.serving]

    def prunings(self) -> list[tuple[str, Cells]]:
        """Likewise for each arm that pruned tokens."""
        freed = {arm.method: arm.freed for arm in self.arms if arm.freed and arm.freed["scripts"]}
        return [(f"{method}: {freed_sentence(own)}", freed_cells(own)) for method, own in freed.items()]

    def as_dict(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "language": self.language,
            "recommendation": asdict(self.recommendation),
            "arms": [{"method": arm.method} | _plain(arm) for arm in self.arms],
            "tables": list(map(self._flat, self.tables)),
            "flags": self.flags,
            "caution": self.caution,
        }

    def _flat(self, table: Table) -> dict[str, Any]:
        tree = asdict(table)
        keys = tree.pop("keys")
        rows = [{"method": row["method"], **row["figures"], "label": row["label"]} for row in tree.pop("rows")]
        return tree | {f"{metric.name}_key": keys.get(metric.name) for metric in self.metrics} | {"rows": rows}


def name_of(method: str, label: str | None) -> str:
    return f"{method} ({label})" if label else method


def _plain(summary: Any) -> dict[str, Any]:
    def tree(fields: list[tuple[str, Any]]) -> dict[str, Any]:
        return {name: value.findings() if isinstance(value, AbilityRecord) else value for name, value in fields}

    return asdict(summary, dict_factory=tree)


def compare(language: str, arms: list[ArmResults], metrics: Sequence[Metric], problems: Sequence[str]) -> Comparison:
    tables: list[Table] = []
    # Arms with the most reports first, so that one with fewer joins a table that is already there.
    for arm in sorted(arms, key=lambda arm: -len(arm.records)):
        for counted in arm.fertility.sets if arm.fertility else ():
            _place(tables, metrics, arm, counted, arm.records, None)
            for label, own in [*arm.trained_checkpoints().items(), *arm.scored_checkpoints().items()]:
                if "bpb" in own and _same_set(own["bpb"], counted):
                    _place(tables, metrics, arm, counted, own, label)
    summaries = [_summary(arm, metrics) for arm in arms]
    tables.sort(key=lambda table: get_args(Role).index(table.role))
    remedies = [f"{s.method}: {c.description}. {c.remedy}" for s in summaries for c in s.checks if c.remedy]
    flags = [*remedies, *_flags(arms, tables, metrics), *problems]
    return Comparison(language, _recommendation(arms, summaries), summaries, tables, flags, metrics)


def _recommendation(arms: list[ArmResults], summaries: list[ArmSummary]) -> verdict.Recommendation:
    judged = [(arm, summary) for arm, summary in zip(arms, summaries, strict=True) if not arm.is_removed]
    if judged and not any(arm.stale or arm.bpb or summary.verdict == "fail" for arm, summary in judged):
        return verdict.NOT_YET
    candidates = [
        verdict.Candidate.of(arm.method, arm.fertility, arm.bpb, arm.records.get("adapted_bpb"))
        for arm, summary in judged
        if summary.verdict == "pass" and arm.fertility and arm.bpb
    ]
    best = verdict.recommend(candidates, [arm.method for arm, _ in judged if arm.stale])
    if taken := next((summary for summary in summaries if summary.method == best.method), None):
        return replace(best, reason=f"{best.reason} {readiness.next_step(taken.readiness, bool(taken.adapted))}")
    return best


def _same_set(record: Record, counted: CountedSet) -> ScoredSet[Any] | None:
    return next((s for s in record.sets if (s.eval_set, s.source) == (counted.eval_set, counted.source)), None)


def _place(
    tables: list[Table],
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
        table = Table(
            counted.eval_set, counted.role, base_model, counted.base.docs, counted.unspaced, keys, protocol, [base]
        )
        tables.append(table)
    table.rows.append(Row(arm.method, _figures(metrics, scored, of_base=False), label))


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
    name: str, records: dict[str, Record], metrics: Sequence[Metric], thresholds: Thresholds | None, changes: list[str]
) -> dict[str, Any]:
    """The fields of a `Judgement`."""
    checks = [check for metric in metrics for check in metric.checks(records.get(metric.name), thresholds)]
    abilities, bpb, stale = records.get("abilities"), records.get("bpb"), bool(changes)
    if not (abilities and bpb and _same_weights(abilities, bpb)):
        abilities = None
    for_use = readiness.ability_checks(abilities, thresholds) + [
        c for c in checks if c.name in ("reference_bpb", "earlier_bpb")
    ]
    return {
        "verdict": verdict.status_of(checks, stale),
        "checks": checks,
        "readiness": readiness.readiness_of(for_use, stale),
        "readiness_reason": readiness.sentence(name, for_use, stale),
        "readiness_checks": for_use,
        "abilities": abilities,
        "changed_since": changes,
    }


def _summary(arm: ArmResults, metrics: Sequence[Metric]) -> ArmSummary:
    of_scored = [metric for metric in metrics if metric.name in ("fertility", "bpb")]

    def judgement(label: str | None, records: dict[str, Record]) -> dict[str, Any]:
        name, changes = name_of(arm.method, label), arm.stale_by_row.get(label, [])
        return _judged(name, records, of_scored if label else metrics, arm.thresholds, changes)

    scored = [ScoredCheckpoint(**judgement(label, own), label=label) for label, own in arm.scored_checkpoints().items()]
    common = judgement(None, arm.records)
    for label, own in arm.trained_checkpoints().items():
        judged = judgement(label, own)
        if label == "adapted_checkpoint":
            of_use = {key: value for key, value in judged.items() if key not in ("verdict", "checks")}
            common |= {"resized": Judgement(**common)} | of_use
        training = getattr(own.get("bpb"), "training", None)
        common[label.removesuffix("_checkpoint")] = TrainedCheckpoint(**judged, label=label, training=training)
    common |= {"method": arm.method, "stale": arm.stale, "removed": arm.is_removed, "scored_checkpoints": scored}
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
        serving_gain=serving.gain(timed) if (timed := arm.serving) else None,
        serving=timed,
        lineage=lineage | newest.fingerprints | ({"engine": bpb.engine} if bpb else {}),
        **{key: getattr(fertility, key) for key in (*kept, *newer)},
    )


def _serving_gain(fertility: FertilityRecord, bpb: BpbRecord) -> float:
    """Text generated in a given time, against the base, if a token's cost follows the parameters that it passes."""
    heldout = [counted for counted in fertility.sets if counted.role == "heldout"]
    base, own = sum(s.base.tokens for s in heldout), sum(s.arm.tokens for s in heldout)
    return round(base * bpb.parameters_per_token["base"] / (own * bpb.parameters_per_token["resized"]), 3)


def _flags(arms: list[ArmResults], tables: list[Table], metrics: Sequence[Metric]) -> list[str]:
    flags, titles = [], {metric.name: metric.title for metric in metrics}
    budgets = {arm.method: arm.fertility.tokens_spliced for arm in arms if arm.fertility and not arm.is_removed}
    if len(set(budgets.values())) > 1:
        listed = ", ".join(f"{method} {budget:,}" for method, budget in budgets.items())
        flags.append(f"The arms' numbers of new tokens differ ({listed}), so the comparison is not fair.")
    names = [table.eval_set for table in tables]
    if apart := sorted({name for name in names if names.count(name) > 1}):
        flags.append(f"Results on {', '.join(apart)} are in separate tables: their text, protocol or base differs.")
    for arm in arms:
        flags += _of_staleness(arm)
        for asset, reasons in arm.left_out.items():
            flags.append(f"{arm.method}'s {asset} is left out; changed since it was built: {'; '.join(reasons)}.")
        for record in [*arm.records.values(), *arm.superseded, *arm.trained] if arm.fertility else ():
            name = f"{arm.method}'s {record.label or titles.get(record.kind, record.kind)}"
            if not arm.has_tokenizer_of(record):
                flags.append(f"{name}: left out as stale, because it was measured with an earlier tokenizer.")
            elif isinstance(record, LikelihoodRecord) and any(s.base.dtype != s.arm.dtype for s in record.sets):
                flags.append(f"{name} and the base's were computed in different dtypes. Set bpb.dtype.")
        flags += serving.flags(arm.method, arm.serving) if arm.serving else ()
        for scored in arm.bpb.sets if arm.bpb else ():
            if scored.role == "heldout" and (ratio := 1 + scored.vs_base.value) > POOR_START:
                start = f"{arm.method} has {ratio:.1f} times the base's BPB on {scored.eval_set}"
                flags.append(f"{start}. init.method=distill gets closer to the base.")
        if arm.fertility and (longer := arm.fertility.longer_words) and longer["count"] > longer["of"] / 200:
            flags.append("{0} makes {count:,} of {of:,} distinct held-out words longer.".format(arm.method, **longer))
        flags += [f"{arm.method}: {each}" for each in of_decomposed(getattr(arm.fertility, "decomposed", None))]
        for counted in arm.fertility.sets if arm.fertility else ():
            if overlapping := counted.overlapping_docs:
                fate = (
                    "are left out of the scores"
                    if arm.fertility and arm.fertility.tokext_version
                    else "flatter the scores"
                )
                flags.append(f"{overlapping:,} documents of {counted.eval_set} overlap the training text, and {fate}.")
            if counted.bundled:
                flags.append("The reference figures are of a small bundled English sample. Set reference_corpus.")
            if getattr(counted, "sampled", False):
                flags.append(
                    "The reference text was sampled from the base itself: one part to train on, and another to compare "
                    "on. To judge on text of your own, set reference_corpus."
                )
    for warning in (warning for arm in arms for warning in arm.warnings):
        flags.append(f"{', '.join(arm.method for arm in arms if warning in arm.warnings)}: {warning}")
    return list(dict.fromkeys(flags))


def _of_staleness(arm: ArmResults) -> list[str]:
    if arm.is_removed:
        return [f"{arm.method} is no longer part of the project: {'; '.join(arm.stale)}. Its last results are shown."]
    rows = {name_of(arm.method, label): changes for label, changes in arm.stale_by_row.items()}
    named = {change for changes in rows.values() for change in changes}
    rows[f"A later stage of {arm.method}"] = [change for change in arm.stale if change not in named]
    return [f"{name} is stale; changed since: {'; '.join(changes)}." for name, changes in rows.items() if changes]
