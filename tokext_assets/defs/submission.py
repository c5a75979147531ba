"""Submits a run to a deployed instance, as a backfill through the API that its UI uses."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import requests

from tokext_assets.utils.errors import UserError, first_line, redacted, unknown
from tokext_assets.utils.trees import Tree

OVERRIDES_TAG = "tokext/overrides"
"""Carries the methods and overrides to each of the backfill's runs: the instance's home is not on this machine."""

_KEYS = """{ assetNodeOrError(assetKey: {path: ["extended_tokenizer"]}) {
  ... on AssetNode { partitionKeysByDimension { name partitionKeys } } } }"""
_LAUNCH = """mutation($params: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $params) {
  ... on LaunchBackfillSuccess { backfillId } ... on Error { message } } }"""


def resolve_keys(url: str, languages: Sequence[str], recipe_names: Sequence[str] | None) -> tuple[list[str], list[str]]:
    """The instance's own languages and recipes count, not this machine's."""
    found = _ask(url, _KEYS)["assetNodeOrError"].get("partitionKeysByDimension")
    if not found:
        raise UserError(f"the Dagster instance at {redacted(url)} has not loaded tokext. Check its code location.")
    keys = {dimension["name"]: dimension["partitionKeys"] for dimension in found}
    given = {"language": languages, "method": recipe_names or keys["method"]}
    wanted = {dimension: list(dict.fromkeys(name.lower() for name in names)) for dimension, names in given.items()}
    for dimension, names in wanted.items():
        for name in names:
            if name not in keys[dimension]:
                raise UserError(f"{unknown(dimension, name, keys[dimension])}; or add it to the instance's project.")
    return wanted["language"], wanted["method"]


def submit_backfill(url: str, languages: list[str], assets: Mapping[str, Sequence[str]], overrides: Tree) -> str:
    """`assets` are by method. Returns the backfill's page."""
    tag = json.dumps({"methods": list(assets), "overrides": overrides})
    if redacted(tag) != tag:
        raise UserError("an override holds a credential, which the instance would store. Give it as a Secret there.")
    partitions: dict[str, list[str]] = {}
    for recipe_name, own in assets.items():
        for asset in own:
            partitions.setdefault(asset, []).extend(f"{language}|{recipe_name}" for language in languages)
    selection = [
        {"assetKey": {"path": [asset]}, "partitions": {"ranges": [{"start": key, "end": key} for key in keys]}}
        for asset, keys in partitions.items()
    ]
    params = {"partitionsByAssets": selection, "tags": [{"key": OVERRIDES_TAG, "value": tag}]}
    launched = _ask(url, _LAUNCH, params=params)["launchPartitionBackfill"]
    if "backfillId" not in launched:
        raise UserError(f"{redacted(url)} refused the backfill: {launched.get('message', 'it gave no reason')}")
    return f"{redacted(url).rstrip('/')}/runs/b/{launched['backfillId']}"


def _ask(url: str, query: str, **variables: Any) -> Any:
    try:
        response = requests.post(
            f"{url.rstrip('/')}/graphql", json={"query": query, "variables": variables}, timeout=120
        )
        response.raise_for_status()
        answer = response.json()
    except requests.RequestException as error:
        raise UserError(
            f"no Dagster instance answers at {redacted(url)} ({first_line(error)}). "
            "Check the profile's url, and that `kubectl port-forward` is running."
        ) from error
    if answer.get("errors"):
        raise UserError(f"{redacted(url)} refused the request: {answer['errors'][0].get('message')}")
    return answer["data"]
