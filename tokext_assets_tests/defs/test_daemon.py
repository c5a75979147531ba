"""The real daemon and webserver. In CI, the browser's test starts them."""

import json
import shutil
import signal
import time
from pathlib import Path

import pytest

from tokext_assets.pipeline.store.results import Results
from tokext_assets_tests.conftest import VIETNAMESE, append, stored, write_lines
from tokext_assets_tests.defs.servers import (
    TOKEXT,
    finished_backfill,
    graphql,
    partition_keys,
    running,
    runs,
    served,
    wait_for,
)

pytestmark = pytest.mark.slow

ASSETS = "language corpus extended_tokenizer fertility_report resized_checkpoint bpb_report comparison warehouse"
LAUNCH = """mutation($params: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $params) {
  ... on LaunchBackfillSuccess { backfillId } ... on Error { message } } }"""


def by_sensor(url):
    return [run for run in runs(url) if run["jobName"] == "run_arm"]


def warehouse_rows(url):
    query = """{ assetNodeOrError(assetKey: {path: ["warehouse"]}) { ... on AssetNode {
      assetMaterializations(limit: 1) { metadataEntries { label ... on IntMetadataEntry { intValue } } } } } }"""
    made = graphql(url, query)["assetNodeOrError"]["assetMaterializations"]
    return next((e["intValue"] for each in made for e in each["metadataEntries"] if e["label"] == "bpb_rows"), None)


def test_the_daemon_backfills_an_arm_and_its_sensor_publishes_the_comparison(project):
    params = {"assetSelection": [{"path": [asset]} for asset in ("corpus", "extended_tokenizer", "fertility_report")]}
    with served() as url:
        wait_for(lambda: "hindi|add" in partition_keys(url, "extended_tokenizer"))
        launched = graphql(url, LAUNCH, params=params | {"partitionNames": ["hindi|add"]})["launchPartitionBackfill"]
        assert finished_backfill(url, launched["backfillId"]) == "COMPLETED_SUCCESS"
        wait_for((project / ".tokext/reports/hindi.html").is_file)
    assert Results(project / ".tokext").arms() == [("hindi", "add")] and len(stored("tokenizer")) == 1


def test_a_new_language_is_backfilled_and_new_weights_redo_only_checkpoints_and_bpb(project, model, tokext, sql):
    settings = project / "tokext.yaml"
    settings.write_text(settings.read_text().replace("max_concurrent_runs: 1", "max_concurrent_runs: 2"))
    append(settings, "recipes:\n  expand: {corpus: {min_frequency: 99999}}\n")
    (project / "languages").mkdir()
    write_lines(project / "kinh.txt", VIETNAMESE)
    results = Results(project / ".tokext")

    with served() as url:
        (project / "languages/broken.yaml").write_text("name: [")
        (project / "languages/kinh.yaml").write_text("name: kinh\nscript: vietnamese\ncorpus: {path: kinh.txt}")
        wait_for(lambda: "kinh" in partition_keys(url, "language"))
        assert "broken" not in partition_keys(url, "language")
        wait_for(lambda: [run["status"] for run in runs(url) if run["jobName"] == "check_project"] == ["FAILURE"])

        params = {"assetSelection": [{"path": [asset]} for asset in ASSETS.split()], "partitionNames": ["kinh"]}
        launched = graphql(url, LAUNCH, params=params)["launchPartitionBackfill"]
        assert finished_backfill(url, launched["backfillId"]) == "COMPLETED_FAILED"
        assert results.arms() == [("kinh", "add"), ("kinh", "replace")]
        assert {run["tags"].get("dagster/partition", "kinh").split("|")[0] for run in runs(url)} == {"kinh"}
        states = {arm["method"]: arm["state"] for arm in json.loads(tokext("status", "kinh", "--json").out)["arms"]}
        assert states == {"add": "fresh", "replace": "fresh", "expand": "failed"}
        # The backfill skipped the comparison, since one arm failed.
        wait_for((project / ".tokext/reports/kinh.html").is_file)
        assert not by_sensor(url)
        assert "incomplete" not in (project / ".tokext/reports/kinh.json").read_text()
        wait_for(lambda: warehouse_rows(url) == 6)
        jobs = [run["jobName"] for run in runs(url)]
        assert jobs.count("compare_language") == jobs.count("publish_warehouse") == 1

        (project / "base/README.md").write_text("touched")
        shutil.copy(model(seed=1) / "model.safetensors", project / "base")
        wait_for(lambda: [run["status"] for run in by_sensor(url)] == ["SUCCESS"] * 2, 600)
        assert {run["tags"]["dagster/partition"] for run in by_sensor(url)} == {"kinh|add", "kinh|replace"}
        assert all(run["steps"] & set(ASSETS.split()) == {"resized_checkpoint", "bpb_report"} for run in by_sensor(url))
        wait_for(lambda: warehouse_rows(url) == 12)

    with served() as url:
        time.sleep(70)  # Three ticks.
        assert len(by_sensor(url)) == 2
    assert len(list(Path(".tokext/artifacts/tokenizer").iterdir())) == 2
    assert [len(results.files(kind=kind)) for kind in ("fertility", "bpb")] == [2, 4]
    assert sql("select count(distinct base_fingerprint) as n from bpb where method = 'add'") == [{"n": 2}]


def test_a_killed_run_gives_up_its_place_in_the_queue_and_shows_as_failed(project, tokext):
    with served() as url:
        with running([*TOKEXT, "run", "hindi", "--method", "add"], signal.SIGKILL):
            wait_for(lambda: any(Path(".tokext/artifacts/checkpoint").glob(".*")))
        wait_for(lambda: {run["status"] for run in runs(url)} == {"SUCCESS", "FAILURE"})
        wait_for(lambda: "its process or pod died" in tokext("status").out)


def test_backfills_of_a_language_and_of_the_training_assets_end_and_train_nothing(project):
    job = {"repositoryLocationName": "tokext", "repositoryName": "__repository__"}
    of_language = {"selector": {"partitionSetName": "build_language_partition_set", "repositorySelector": job}}
    assets = [f"{kind}_{name}" for kind in ("adapted", "control") for name in ("checkpoint", "bpb_report")]
    of_training = {"assetSelection": [{"path": [asset]} for asset in assets], "partitionNames": ["hindi|add"]}
    with served() as url:
        wait_for(lambda: "hindi" in partition_keys(url, "language"))
        launched = graphql(url, LAUNCH, params=of_language | {"partitionNames": ["hindi"]})["launchPartitionBackfill"]
        assert finished_backfill(url, launched["backfillId"]) == "COMPLETED_SUCCESS"
        wait_for((project / ".tokext/reports/hindi.html").is_file, 400)
        launched = graphql(url, LAUNCH, params=of_training)["launchPartitionBackfill"]
        assert finished_backfill(url, launched["backfillId"]).startswith("COMPLETED")
        assert "FAILURE" not in {run["status"] for run in runs(url)}
    assert Results(project / ".tokext").arms() == [("hindi", "add")] and not stored("adapted") + stored("control")
