"""The types of results: how a stage's output was made and, for a report, its figures."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, field_serializer

from tokext_assets.evaluation.abilities.findings import Attribution, Benchmark, Finding, Replies
from tokext_assets.evaluation.statistics import Change
from tokext_assets.utils.fingerprints import fingerprint

FORMAT_VERSION = 1

Lineage = dict[str, str]
"""The key of a stage, and of everything that it was made from, by name."""
BASE_PARTS = ("base_tokenizer", "base_weights")
TRAINED_ON = "trained_on"
"""In a lineage only where trained weights meet another base than theirs."""
Role = Literal["heldout", "extra", "earlier", "reference"]


class Stored(BaseModel):
    # A report may keep more than the comparison reads, and a later release may add fields.
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class Build(Stored):
    format_version: int = FORMAT_VERSION
    kind: str
    """The stage's name, or `trained` and `trained_abilities` for a checkpoint that was given to `score`."""
    created_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    run_id: str
    language: str
    method: str
    base_model: str
    fingerprints: Lineage
    settings: dict[str, Any]
    tokext_version: str | None = None
    """None before 0.3."""
    warnings: Sequence[str] = ()
    """Of this build, and of all that it was made from."""
    corpus_source: str | None = None
    """The path or Hub id of the text that it learned from."""
    request: dict[str, str] | None = None
    """Of a training: hashes of what the user asked for."""

    @property
    def time(self) -> str:
        return self.created_at.isoformat(timespec="microseconds")

    @field_serializer("created_at")
    def _as_text(self, _: datetime) -> str:
        return self.time


class Figures(Stored):
    """One model's figures on one text."""

    text_fingerprint: str


F = TypeVar("F", bound=Figures, covariant=True)


class ScoredSet(Stored, Generic[F]):
    eval_set: str
    role: Role
    source: str
    eval_language: str
    unspaced: bool
    weight: float = 1.0
    """Of the source that it was held out from."""
    bundled: bool
    comparison_key: str
    """Equal where figures may be compared: the same base, text and protocol."""
    vs_base: Change
    base: F
    arm: F


class Record(Build):
    result_id: str
    label: str | None = None
    sets: Sequence[ScoredSet[Figures]] = Field(min_length=1)


class TokenCounts(Figures):
    fertility: float
    bytes_per_token: float
    parity: float | None
    docs: int
    tokens: int
    group_tokens: list[int]


class CountedSet(ScoredSet[TokenCounts]):
    overlapping_docs: int
    dialogue_vs_base: Change | None = None
    """Of conversations: the change in what the user and the assistant say. `vs_base` is that of all the traffic."""


class FertilityRecord(Record):
    tokens_spliced: int
    unused_share: float
    reference_changed_share: float
    pretokenizer: dict[str, Any]
    budget_curve: list[dict[str, Any]]
    samples: list[dict[str, Any]]
    longer_words: dict[str, Any] | None = None
    reference_changed_tokens: float | None = None
    freed: dict[str, Any] | None = None
    own_tokens: dict[str, Any] | None = None
    sets: Sequence[CountedSet] = Field(min_length=1)


class DocumentScores(Stored):
    nats: list[float]
    tokens: list[int]
    bytes: list[int]


class Likelihood(Figures):
    bpb: float
    num_docs: int
    num_bytes: int
    windows: str
    max_length: int
    dtype: str
    documents: DocumentScores


class LikelihoodRecord(Record):
    sets: Sequence[ScoredSet[Likelihood]] = Field(min_length=1)


class BpbRecord(LikelihoodRecord):
    sampled_reference: CountedSet | None = None
    """The tokens of the text that was sampled from the base, which the fertility report does not have."""
    engine: str
    parameters_per_token: dict[str, int]
    counted: Sequence[CountedSet] | None = None
    """Of trained weights whose tokenizer is no longer their arm's: its fertility."""


class TrainedRecord(LikelihoodRecord):
    counted: Sequence[CountedSet] | None = None
    """Its own tokenizer's fertility. The first release did not measure it."""


class AbilitySet(ScoredSet[Figures]):
    ratios: dict[str, Change]
    """By probe: the arm's bits over the base's."""
    agreement: Change | None
    generation: Replies | None
    findings: Sequence[Finding] = ()
    """What readiness is judged on. Before 0.3 there were none, and `ratios` had bootstrap intervals."""
    writing_gain: Change | None = None
    """The tokens that the base would need for the arm's sound open replies, over those that the arm wrote."""
    attribution: Attribution | None = None


class AbilityRecord(Record):
    sets: Sequence[AbilitySet]
    prompts: Replies | None
    own_findings: Sequence[Finding] = ()
    own_languages: Sequence[str] = ()
    """Those that the user's tests score."""
    benchmarks: list[Benchmark]
    long_tokens: int | None = None
    gguf: dict[str, str] | None = None
    """Where llama.cpp ran it: the `type` of its weights, and the `base`'s."""
    unmeasured: list[str]
    """What could not be measured, and why."""

    def findings(self) -> dict[str, Any]:
        return self.model_dump(
            include={"sets", "prompts", "own_findings", "benchmarks", "unmeasured", "long_tokens", "gguf"}
        )


class PointRecord(Record):
    """Of a build that is under way."""

    sets: Sequence[ScoredSet[Figures]] = ()


def base_key(lineage: Lineage) -> str:
    return fingerprint(*(lineage[part] for part in BASE_PARTS))


def weights_key(lineage: Lineage) -> str | None:
    """Of the checkpoint that a record is about, which is the last one that it was made from."""
    return next(filter(None, map(lineage.get, ("control", "adapted", "trained_weights", "checkpoint"))), None)


RECORD_TYPES: dict[str, type[Record]] = {
    "fertility": FertilityRecord,
    "bpb": BpbRecord,
    "trained": TrainedRecord,
    "abilities": AbilityRecord,
    "trained_abilities": AbilityRecord,
    **dict.fromkeys(("adapted_bpb", "control_bpb"), BpbRecord),
    **dict.fromkeys(("adapted_abilities", "control_abilities", "gguf_abilities"), AbilityRecord),
    "training": PointRecord,
}
"""The records whose fields the comparison reads. Any other report's is a plain `Record`."""
