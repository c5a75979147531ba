"""Processes that tests start on loopback, and Dagster's own API to them."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest
import requests

TOKEXT = [sys.executable, "-m", "tokext_assets"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError):
            if found := condition():
                return found
        time.sleep(0.5)
    pytest.fail("timed out")


@contextmanager
def running(command, stop=signal.SIGTERM, **options):
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        yield process
    finally:
        children = psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
        process.send_signal(stop)
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()


@contextmanager
def served(port=None):
    url = f"http://127.0.0.1:{(port := port or free_port())}"
    with running([*TOKEXT, "ui", "--port", port]):
        wait_for(lambda: requests.get(f"{url}/server_info", timeout=5).ok)
        yield url


def graphql(url, query, **variables):
    answer = requests.post(f"{url}/graphql", json={"query": query, "variables": variables}, timeout=60).json()
    assert "errors" not in answer, answer
    return answer["data"]


def stop_sensors(url):
    found = graphql(url, "{ repositoriesOrError { ... on RepositoryConnection { nodes { sensors { id } } } } }")
    for sensor in found["repositoriesOrError"]["nodes"][0]["sensors"]:
        graphql(url, "mutation($id: String!) { stopSensor(id: $id) { __typename } }", id=sensor["id"])


def partition_keys(url, asset):
    query = "query($key: AssetKeyInput!) { assetNodeOrError(assetKey: $key) { ... on AssetNode { partitionKeys } } }"
    return graphql(url, query, key={"path": [asset]})["assetNodeOrError"].get("partitionKeys", [])


def finished_backfill(url, backfill_id, seconds=600):
    query = "query($id: String!) { partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill { status } } }"

    def status():
        found = graphql(url, query, id=backfill_id)["partitionBackfillOrError"]["status"]
        return found != "REQUESTED" and found

    return wait_for(status, seconds)


def runs(url):
    """Oldest first."""
    query = """{ runsOrError { ... on Runs { results {
      runId jobName status tags { key value } stepStats { stepKey } } } } }"""
    return [
        run | {"tags": {t["key"]: t["value"] for t in run["tags"]}, "steps": {s["stepKey"] for s in run["stepStats"]}}
        for run in reversed(graphql(url, query)["runsOrError"]["results"])
    ]
