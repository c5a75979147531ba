"""The sensors, a tick at a time, on a real instance."""

import shutil
from pathlib import Path

import dagster as dg
import pytest
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill

from tokext_assets.defs import base_sensor, refresh, sensors
from tokext_assets.defs.code_location import defs
from tokext_assets.defs.events import latest_materialization
from tokext_assets.pipeline.base_watch import WatchedBase
from tokext_assets.pipeline.store.hashes import ContentHashes
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.conftest import append, build, edit
from tokext_assets_tests.defs.test_launch import launch

TOKENIZER, CHECKPOINT = ["extended_tokenizer", "fertility_report"], ["resized_checkpoint"]
REPORTS = ["bpb_report", "ability_report"]


def tick(instance, sensor, cursor=None):
    return sensor.evaluate_tick(
        dg.build_sensor_context(instance, cursor, definitions=defs, instance_ref=instance.get_ref())
    )


def last_check(instance, asset, name):
    key = dg.AssetCheckKey(dg.AssetKey(asset), name)
    return instance.event_log_storage.get_asset_check_execution_history(key, 1)[0].evaluation


class Watcher:
    """Ticks as the daemon does, and runs the fingerprinting job when it is asked for."""

    def __init__(self, instance):
        self.instance, self.cursor = instance, None

    def requested(self, ticks=4):
        arms = []
        for _ in range(ticks):
            outcome = tick(self.instance, base_sensor.base_model_changed, self.cursor)
            self.cursor, self.reason = outcome.cursor, outcome.skip_message
            for request in outcome.run_requests:
                if request.job_name == "fingerprint_base":
                    config = request.run_config["ops"]["hash_base"]["config"]
                    base_sensor.hash_base(dg.build_op_context(op_config=config))
                else:
                    arms.append((request.partition_key, [key.path[0] for key in request.asset_selection]))
        return sorted(arms)


def test_the_base_sensor_asks_once_for_exactly_what_a_change_made_stale(project, instance, model, monkeypatch):
    for method, until in (("add", None), ("expand", "checkpoint"), ("replace", "tokenizer")):
        build(method, until=until)
    watcher, weights = Watcher(instance), project / "base/model.safetensors"
    assert watcher.requested() == []

    (project / "base/README.md").write_text("touched")
    with monkeypatch.context() as patch:
        patch.setattr(ContentHashes, "of", lambda *_: pytest.fail("an idle tick hashed files"))
        assert watcher.requested(2) == []
    weights.touch()
    assert watcher.requested() == []

    new = (model(seed=1) / "model.safetensors").read_bytes()
    weights.write_bytes(new[: len(new) // 2])
    assert watcher.requested(3) == [] and "incomplete" in watcher.reason
    for written in (1000, 100_000, 200_000):  # Preallocated, and filling.
        weights.write_bytes(new[: written + 5000].ljust(len(new), b"\0"))
        assert watcher.requested(3) == [] and "being copied" in watcher.reason
    weights.write_bytes(new)
    assert watcher.requested(5) == [("hindi|add", [*CHECKPOINT, *REPORTS]), ("hindi|expand", CHECKPOINT)]
    weights.touch()
    assert watcher.requested() == []

    (project / "base/LICENSE").write_text("New terms.")
    assert watcher.requested() == [("hindi|add", [*CHECKPOINT, *REPORTS]), ("hindi|expand", CHECKPOINT)]

    edit(project / "base/tokenizer_config.json", model_max_length=77)
    assert watcher.requested(5) == [
        ("hindi|add", [*TOKENIZER, *CHECKPOINT, *REPORTS]),
        ("hindi|expand", TOKENIZER + CHECKPOINT),
        ("hindi|replace", TOKENIZER),
    ]

    # A run that names another base has said how far it wants to go.
    build("add", until="tokenizer", base_model=str(model(seed=1)))
    assert watcher.requested() == []
    shutil.rmtree(project / "base")
    assert watcher.requested(2) == [] and "does not exist" in watcher.reason


def test_a_hub_base_is_watched_by_its_commit_and_an_outage_is_no_change(hub, tmp_path):
    base = WatchedBase(tmp_path, "owner/model@main", with_weights=True)
    first = base.signature()
    hub["status"] = 503
    with pytest.raises(UserError, match="cannot be reached"):
        base.signature()
    hub["status"] = 200
    assert base.signature() == first
    hub["sha"] = "b" * 40
    assert base.signature() != first


def test_partitions_follow_the_files_and_a_broken_one_stops_no_other(project, instance):
    def synced():
        message = tick(instance, sensors.sync_partitions).skip_message
        return message, instance.get_dynamic_partitions("language") + instance.get_dynamic_partitions("method")

    (project / "languages").mkdir()
    (project / "languages/sinhala.yaml").write_text("name: sinhala\nscript: sinhala")
    (project / "languages/lao.yaml").write_text("name: lao\nscirpt: lao")
    append(
        project / "tokext.yaml", "recipes:\n  small: {method: add}\n  odd: {method: merge}\n  add-9: {method: add}\n"
    )
    message, keys = synced()
    assert "lao.yaml" in message and "recipe odd" in message
    assert "sinhala" in keys and "lao" not in keys and "small" in keys
    (project / "tokext.yaml").write_text("recipes: [")
    message, keys = synced()
    assert "tokext.yaml" in message and "small" in keys
    (project / "tokext.yaml").write_text("")
    (project / "languages/sinhala.yaml").unlink()
    assert {"small", "sinhala", "add-9"}.isdisjoint(synced()[1])

    instance.add_dynamic_partitions("method", ["add-300", "bigger"])
    instance.add_dynamic_partitions("language", ["klingon"])
    for message, keys in (synced(), synced()):
        assert {"add-300", "bigger", "klingon"} <= set(keys) and "partition 'add-300'" not in message
        assert "partition 'bigger' cannot be built" in message and "add languages/klingon.yaml" in message
    assert Path(".tokext/variants/add-300.json").is_file()


def test_a_broken_file_fails_a_run_and_a_check_until_it_is_mended(project, instance):
    assert not tick(instance, sensors.flag_project_mistakes).run_requests
    (project / "languages").mkdir()
    cursor = None
    for key, valid in (("scirpt", False), ("script", True)):
        (project / "languages/lao.yaml").write_text(f"name: lao\n{key}: lao")
        outcome = tick(instance, sensors.flag_project_mistakes, cursor)
        assert len(outcome.run_requests) == 1
        cursor = outcome.cursor
        assert not tick(instance, sensors.flag_project_mistakes, outcome.cursor).run_requests
        assert (
            defs.resolve_job_def("check_project").execute_in_process(instance=instance, raise_on_error=False).success
            == valid
        )
        check = last_check(instance, "language", "project_files_are_valid")
        assert check.passed == valid and ("lao.yaml: unknown key 'scirpt'" in check.description) != valid


def test_reports_follow_results_and_settings_and_wait_for_a_backfill(project, instance):
    def requested():
        return [request.job_name for request in tick(instance, refresh.refresh_reports).run_requests]

    def shown(asset, key):
        partition = "hindi" if asset == "comparison" else None
        return latest_materialization(instance, asset, partition).asset_materialization.metadata[key].value

    backfill = PartitionBackfill("fill", BulkActionStatus.REQUESTED, False, {}, 0.0)
    instance.add_backfill(backfill)
    tags = {"dagster/backfill": "fill", "dagster/partition": "hindi|add"}
    instance.add_run(dg.DagsterRun("build_arm", tags=tags, status=dg.DagsterRunStatus.SUCCESS))
    build("add", until="tokenizer")
    assert requested() == []
    build("add")
    instance.update_backfill(backfill.with_status(BulkActionStatus.COMPLETED_SUCCESS))
    assert requested() == ["compare_language", "publish_warehouse"]
    launch(instance, "compare_language", "hindi")
    launch(instance, "publish_warehouse")
    assert requested() == [] and shown("warehouse", "bpb_rows") == 4
    assert shown("comparison", "recommendation").startswith("Take add")

    append("tokext.yaml", "thresholds: {min_token_reduction: 0.99}\n")
    assert requested() == ["compare_language"]
    launch(instance, "compare_language", "hindi")
    assert shown("comparison", "verdicts") == "add: fail" and last_check(instance, "bpb_report", "up_to_date").passed
    assert "at least 99%" in last_check(instance, "fertility_report", "token_reduction").description

    instance.add_run(
        dg.DagsterRun("build_arm", tags={"dagster/partition": "hindi|expand"}, status=dg.DagsterRunStatus.STARTED)
    )
    Path("tokext.yaml").write_text(Path("tokext.yaml").read_text().replace("200", "150").replace("0.99", "0.1"))
    assert requested() == ["compare_language"]  # An edit does not wait for the run.
    launch(instance, "compare_language", "hindi")
    check = last_check(instance, "extended_tokenizer", "up_to_date")
    assert (check.passed, check.partition) == (False, "hindi|add") and "(200 -> 150)" in check.description
    assert shown("comparison", "verdicts") == "add: incomplete (stale)"

    build("add")  # As a redo by the base sensor would: the file is current, and the asset is not.
    assert requested() == []
    instance.delete_run(instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED]))[0].run_id)
    assert requested() == ["compare_language", "publish_warehouse"]
