"""The sensors, a tick at a time, on a real instance."""

import json
import shutil
from pathlib import Path

import dagster as dg
import pytest

from tokext_assets.defs import jobs, sensors
from tokext_assets.defs.metadata import latest
from tokext_assets.pipeline.base_watch import WatchedBase
from tokext_assets.pipeline.store.hashes import ContentHashes
from tokext_assets.utils.errors import UserError
from tokext_assets_tests.conftest import append, build, edit, stored
from tokext_assets_tests.defs.conftest import checks_of, definitions, launch, made_by, tick
from tokext_assets_tests.training.conftest import SHORT

TOKENIZER, CHECKPOINT = ["extended_tokenizer", "fertility_report"], ["resized_checkpoint"]
REPORTS = ["bpb_report", "ability_report"]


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
            outcome = tick(self.instance, "base_model_changed", self.cursor)
            self.cursor, self.reason = outcome.cursor, outcome.skip_message
            for request in outcome.run_requests:
                if request.job_name == "fingerprint_base":
                    config = request.run_config["ops"]["hash_base"]["config"]
                    jobs.hash_base(
                        dg.build_op_context(), jobs.BaseConfig(**config), definitions().resources["tokext_store"]
                    )
                else:
                    arms.append(
                        (
                            request.partition_key,
                            [key.path[0] for key in request.asset_selection if key.path[0][:5] != "base_"],
                        )
                    )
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


@pytest.mark.slow
def test_the_base_sensor_has_a_trained_model_judged_and_trains_nothing(project, instance, model, sql):
    append("tokext.yaml", f"adapt: {json.dumps(SHORT)}\n")
    build("add")
    watcher = Watcher(instance)
    assert watcher.requested() == []
    shutil.copy(model(seed=1) / "model.safetensors", "base")
    ((arm, assets),) = watcher.requested()
    assert assets == [*CHECKPOINT, *REPORTS, "adapted_bpb_report", "adapted_ability_report"]
    result = launch(instance, "run_arm", arm, only=["base_tokenizer", "base_weights", *assets])
    assert sorted(made_by(result)) == sorted(assets) and len(stored("adapted")) == 1
    assert checks_of(result)["adapted_ability_report", "up_to_date"].passed
    (row,) = sql("from checkpoints where stage = 'adapted' and is_latest")
    assert row["trained_on_fingerprint"] != row["base_fingerprint"] and "against the new one" in row["readiness_reason"]


def test_building_a_language_starts_the_arms_that_the_file_asks_for(project, instance):
    append("tokext.yaml", f"recipes: {json.dumps({'long': {'method': 'add', 'adapt': SHORT}, 'typo': {'methd': 1}})}")
    result = launch(instance, "build_language", "hindi")
    context = dg.build_run_status_sensor_context(
        "start_arms", result.get_run_success_event(), instance, result.dagster_run, partition_key="hindi"
    )
    requests = sensors.start_arms(context, tokext_project=definitions().resources["tokext_project"])
    trains = {each.partition_key: dg.AssetKey("adapted_checkpoint") in each.asset_selection for each in requests}
    assert trains == {"hindi|add": False, "hindi|long": True, "hindi|typo": False}


def test_only_tokexts_own_dead_runs_are_closed(instance, monkeypatch):
    monkeypatch.setattr(sensors, "STARTING_SECONDS", -1e6)
    started = dg.DagsterRunStatus.STARTING
    runs = [instance.add_run(dg.DagsterRun("job", tags=tags, status=started)) for tags in ({}, {"tokext/job": "true"})]
    tick(instance, "close_dead_runs")
    assert [instance.get_run_by_id(run.run_id).is_failure for run in runs] == [False, True]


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
        message = tick(instance, "sync_partitions").skip_message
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
    assert not tick(instance, "flag_project_mistakes").run_requests
    (project / "languages").mkdir()
    cursor = None
    for key, valid in (("scirpt", False), ("script", True)):
        (project / "languages/lao.yaml").write_text(f"name: lao\n{key}: lao")
        outcome = tick(instance, "flag_project_mistakes", cursor)
        assert len(outcome.run_requests) == 1
        cursor = outcome.cursor
        assert not tick(instance, "flag_project_mistakes", outcome.cursor).run_requests
        assert launch(instance, "check_project", raise_on_error=False).success == valid
        check = last_check(instance, "language", "project_files_are_valid")
        assert check.passed == valid and ("lao.yaml: unknown key 'scirpt'" in check.description) != valid


def test_reports_and_checks_follow_results_and_settings_and_wait_for_a_run(project, instance):
    cursors = [None]

    def settled():
        """The jobs that the sensor asks for until it rests, each run as it comes."""
        done = []
        while True:
            outcome = tick(instance, "refresh_reports", cursors[-1])
            cursors.append(outcome.cursor)
            if not outcome.run_requests:
                return done
            for request in outcome.run_requests:
                launch(instance, request.job_name, request.partition_key, tags=request.tags)
                done.append(request.job_name)

    def shown(asset, key):
        partition = "hindi" if asset == "comparison" else None
        return latest(instance, dg.AssetKey(asset), partition).asset_materialization.metadata[key].value

    def a_run():
        tags, status = {"dagster/partition": "hindi|expand"}, dg.DagsterRunStatus.STARTED
        return instance.add_run(dg.DagsterRun("build_arm", tags=tags, status=status)).run_id

    everything, running = ["compare_language", "check_arm", "publish_warehouse"], a_run()
    launch(instance, "build_arm", "hindi|add")
    assert settled() == []
    instance.delete_run(running)
    assert settled() == ["compare_language", "publish_warehouse"] and shown("warehouse", "bpb_rows") == 4
    assert shown("comparison", "recommendation").startswith("Take add")

    append("tokext.yaml", "thresholds: {min_token_reduction: 0.99}\n")
    assert settled() == everything and "failed verdict" in shown("overview", "overview")
    assert shown("comparison", "verdicts") == "add: fail" and last_check(instance, "bpb_report", "up_to_date").passed
    assert "at least 99%" in last_check(instance, "fertility_report", "token_reduction").description

    running = a_run()
    Path("tokext.yaml").write_text(Path("tokext.yaml").read_text().replace("200", "150").replace("0.99", "0.1"))
    assert settled() == everything  # An edit does not wait for the run.
    check = last_check(instance, "extended_tokenizer", "up_to_date")
    assert (check.passed, check.partition) == (False, "hindi|add") and "(200 -> 150)" in check.description
    assert shown("comparison", "verdicts") == "add: incomplete (stale)"

    build("add")
    assert settled() == []
    instance.delete_run(running)
    assert settled() == everything and last_check(instance, "extended_tokenizer", "up_to_date").passed
