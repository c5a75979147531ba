"""One arm over time, and which input changed between two of its results."""

from collections.abc import Iterator
from typing import Any

from tokext_assets.store.results import Record

_INPUTS = {
    "corpus": "the corpus",
    "reference_corpus": "the reference corpus",
    "language": "the language's profile",
    "base_tokenizer": "the base's tokenizer",
    "base_weights": "the base's weights",
    "evaluation_sets": "the evaluation text",
}
_OF_WEIGHTS = ("init.", "bpb.")


def changed_inputs(old: Record, new: Record) -> list[str]:
    """Empty when both have the same fingerprints, even if a setting that changes nothing differs."""
    before, after = old["fingerprints"], new["fingerprints"]
    if before == after:
        return []
    inputs = [name for key, name in _INPUTS.items() if before.get(key) != after.get(key)]
    was, now = dict(leaves(old["settings"])), dict(leaves(new["settings"]))
    settings = [
        f"{key} ({was[key]} -> {now[key]})"
        for key in was
        if key in now and was[key] != now[key] and ("checkpoint" in before or not key.startswith(_OF_WEIGHTS))
    ]
    return inputs + settings or ["the checkpoint" if old["kind"] == "trained" else "tokext's own code"]


def timeline(records: list[Record]) -> list[dict[str, Any]]:
    rows = []
    previous: dict[str, Record] = {}
    for record in records:
        kind = record["kind"]
        figure = "fertility" if kind == "fertility" else "bpb"
        rows.append(
            {
                **{key: record[key] for key in ("created_at", "kind", "label", "run_id", "result_id")},
                "figures": {scored["eval_set"]: scored["arm"][figure] for scored in record["sets"]},
                "changed": changed_inputs(previous[kind], record) if kind in previous else [],
            }
        )
        previous[kind] = record
    return rows


def leaves(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
